"""People who sign in with short-lived JWTs, have logins of their own upstream, and run errands over every protocol."""

import asyncio
import random
from collections import Counter
from itertools import count, product

from bench.soak import office
from bench.soak.clients import PROTOCOLS, Client, pause, too_few
from bench.soak.confinement import Confinement
from bench.soak.upstreams import OFFICES
from swarmgate.app import open_gateway
from swarmgate.config.load import load_config
from tests.auth.people import PeopleProvider
from tests.auth.provider import AUDIENCE

_PEOPLE = [f"person-{letter}" for letter in "abcdefghij"]
_LIFETIME = 12  # Both JWTs and upstream tokens last this many seconds.
_ON_THE_WAY = 5  # A token may expire this many seconds before a busy upstream notes its call.
_ERRANDS_PER_VISIT = 8


def short_lived_provider():
    provider = PeopleProvider()
    provider.clients["people"], provider.token_changes = None, {"expires_in": _LIFETIME}
    return provider


class People:
    def __init__(self, provider, folder, base, unlisted, journal, tally):
        self._provider, self._journal, self._tally = provider, journal, tally
        self._chance, self._visits = random.Random(0), count()
        self._office, self._confinement = office.Office(tally), Confinement(folder, base, unlisted, tally)
        oauth = {"per": "person", "client_id": "people"}
        oauth |= {"token_url": f"{provider.url}/token", "authorization_url": f"{provider.url}/authorize"}
        self.connectors = office.connectors(base, oauth) | self._confinement.connectors
        self.auth = {
            "oidc": {"issuer": provider.issuer, "audience": AUDIENCE, "grants": [{"when": {"scope": "tools"}}]}
        }

    def _jwt(self, person):
        return self._provider.jwt(
            "ec-1", sub=person, preferred_username=person, exp=int(self._provider.now()) + _LIFETIME
        )

    async def log_in(self, gateway, server):
        """Have the gateway meet each person. Then stop it, and store their logins as the console would."""
        for person in _PEOPLE:
            await gateway.wire("legacy", self._jwt(person))
        await asyncio.to_thread(server.stop)
        async with open_gateway(load_config(server.folder / "swarmgate.yaml")) as stopped:
            for person, name in product(_PEOPLE, OFFICES):
                token = stopped.tokens.find(f"oidc:{person}")
                url, pending = await stopped.logins.begin(name, token.id, "http://127.0.0.1/callback")
                await stopped.logins.finish(pending, await self._provider.answer(gateway.http, url, person))

    async def prepare(self, gateway):
        self._gateway = self._office.gateway = gateway

    def tasks(self, stop):
        return [self._office.decide_approvals(stop), *(self._visit(person, stop) for person in _PEOPLE)]

    async def _visit(self, person, stop):
        chance, errands = (
            self._chance,
            {self._office.obey_rule: 6, self._office.send_out: 2, self._confinement.reach: 3},
        )
        while True:
            label, protocol = f"visit-{next(self._visits)}", chance.choice(PROTOCOLS)
            client = await Client.connect(self._gateway, protocol, self._jwt(person), label, self._tally)
            for _ in range(_ERRANDS_PER_VISIT):
                if not await pause(stop, chance.uniform(0, 2)):
                    return
                client.use(self._jwt(person))
                [errand] = chance.choices(list(errands), errands.values())
                await errand(client, person)

    async def faults(self, rounds):
        arrivals, provider = self._journal.read(), self._provider
        calls, counts = [each for each in arrivals if "arguments" in each], Counter()
        for call in calls:
            person, (ends, _) = call["arguments"]["person"], provider.access_tokens.get(call["token"], (0, None))
            counts[person] += 1
            counts["with another's login"] += provider.who.get(call["token"]) != person
            issued = ends - 3600  # The provider notes the end of its usual hour.
            counts["with an expired token"] += call["time"] > issued + _LIFETIME + _ON_THE_WAY
        counts["renewal"] = provider.asked["refresh_token"]
        bad = {what: counts[what] for what in ("with another's login", "with an expired token")}
        print(f"Calls with a personal login: {len(calls):,}, of them {bad}. Renewals: {counts['renewal']:,}.")
        return [
            *(f"{what}, {number} calls reached an upstream" for what, number in bad.items() if number),
            *too_few(counts, _PEOPLE, 3 * rounds),
            *too_few(counts, ["renewal"], len(_PEOPLE) * rounds),
            *self._office.faults(arrivals, rounds),
            *self._confinement.faults(arrivals, rounds),
        ]
