"""What it costs for each caller to sign in with a JWT, and to act upstream with a login of their own."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import replace

import aiohttp

from bench.calls import checked
from bench.load import Caller, interleave
from bench.payloads import masked_customers
from bench.rig import print_table
from swarmgate.app import open_gateway
from swarmgate.config.load import load_config
from tests.auth.people import PeopleProvider
from tests.auth.provider import AUDIENCE
from tests.support.servers import asgi_server

PEOPLE = 200


async def log_everyone_in(rig, server, provider, jwts):
    """Have the gateway meet each person, and then store their logins while it is stopped."""
    for jwt in jwts:
        await (await Caller.connect(replace(server, token=jwt), "legacy")).close()
    server.stop()
    master = rig.master_key
    config = load_config(server.folder / "swarmgate.yaml")
    async with open_gateway(config, master) as gateway, aiohttp.ClientSession() as http:
        for person in (each for each in gateway.tokens.all() if each.name != "bench"):
            url, pending = await gateway.logins.begin("up", person.id, "http://127.0.0.1/callback")
            await gateway.logins.finish(pending, await provider.answer(http, url, person.id))
        if len(gateway.logins.all()) != PEOPLE:
            raise RuntimeError("Not everyone is logged in.")
    return rig.serve(server.folder, server.port, server.token)


async def run(rig):
    async with AsyncExitStack() as stack:
        provider = PeopleProvider()
        provider.url, provider.clients["people"] = await stack.enter_async_context(asgi_server(provider)), None
        upstream = {"url": f"http://127.0.0.1:{rig.upstream().port}/mcp", "era": "modern"}
        oauth = {"per": "person", "client_id": "people"}
        oauth |= {"token_url": f"{provider.url}/token", "authorization_url": f"{provider.url}/authorize"}
        oidc = {"issuer": provider.issuer, "audience": AUDIENCE, "grants": [{"when": {"scope": "tools"}}]}
        ends = int(provider.now()) + 3600
        jwts = [provider.jwt("ec-1", sub=f"p{n}", preferred_username=f"p{n}", exp=ends) for n in range(PEOPLE)]
        # The provider runs on this loop, and must answer a gateway that is starting.
        one = await asyncio.to_thread(rig.gateway, {"up": upstream})
        many = await asyncio.to_thread(rig.gateway, {"up": upstream | {"oauth": oauth}}, auth={"oidc": oidc})
        many = await log_everyone_in(rig, many, provider, jwts)
        step = checked("up__read", 1, masked_customers(1))
        contenders = [
            (one, [await Caller.connect(one, "modern") for _ in jwts], step),
            (many, [await Caller.connect(replace(many, token=jwt), "modern") for jwt in jwts], step),
        ]
        turns = await interleave(rig, contenders)
        rows = [
            [name, f"{turn.over(turns[0]):.2f}", f"{turn.over(turns[0], 'cpu'):.2f}", f"{server.megabytes():.0f}"]
            for name, turn, server in zip(("One token", f"{PEOPLE} people"), turns, (one, many), strict=True)
        ]
        for _, callers, _ in contenders:
            for caller in callers:
                await caller.close()
    columns = ["Callers", "Rate, as a ratio", "CPU a call, as a ratio", "MB"]
    print_table(f"People with their own logins: 1 KB queries on {PEOPLE} connections", columns, rows)
