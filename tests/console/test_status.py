"""What the running gateway says of its clients, and of what uses a secret."""

from tests.sinks.receivers import shop  # noqa: F401


async def test_a_client_with_many_agents_hides_no_other_client(start, shop):  # noqa: F811
    running = await start(shop)
    await (await running.wire(token=await running.token("quiet"))).call("shop__look", {"item": "tea"})
    busy = await running.token("busy")
    for number in range(101):
        await (await running.wire(token=busy, label=f"agent-{number}")).call("shop__look", {"item": "tea"})
    await running.gateway.indexer.finish()
    clients = (await running.perform("gateway/status"))["clients"]
    assert [(each["name"], each["agents"]) for each in clients] == [("busy", 101), ("quiet", 1)]


async def test_the_consoles_client_counts_as_a_user_of_its_secret(start):
    console = {"client_id": "console", "client_secret": "${secret:CLIENT}"}
    oidc = {"issuer": "https://id.example", "audience": "gateway", "grants": [{"when": {"sub": "a"}}]}
    running = await start({}, auth={"oidc": oidc | {"console": console}}, public_url="https://gateway.example")
    stored = await running.perform("secrets/set", name="CLIENT", value="a long secret value")
    assert stored["used_by"] == ["auth.oidc.console.client_secret"]
