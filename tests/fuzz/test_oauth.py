"""What a provider or an upstream says about logins: challenges, metadata and claims."""

import json
from contextlib import asynccontextmanager
from email.utils import quote
from types import SimpleNamespace

from joserfc import jws
from joserfc.jwk import ECKey, KeySet
from yarl import URL

from swarmgate.auth.oauth.discovery import discover
from swarmgate.auth.oauth.provider import Provider, ProviderError
from swarmgate.auth.oidc import BadToken, NotGranted
from swarmgate.auth.oidc.claims import client_id_in, identity_in, scopes_for, verified
from swarmgate.config.egress import EgressRules
from swarmgate.config.limits import Limits
from swarmgate.config.signin import OAuth, Oidc
from swarmgate.egress import Reply
from swarmgate.protocol.challenges import bearer_challenge
from tests.fuzz.chance import chances, damaged, damaged_value
from tests.support.clock import SkippingClock

RESOURCE = {"resource": "https://api.test/mcp", "authorization_servers": ["https://login.test/a"]}
METADATA = {"issuer": "https://login.test/a", "token_endpoint": "https://login.test/t", "scopes_supported": ["a"]}


def test_a_challenge_gives_back_its_parameters_among_any_others():
    def written(scheme, parameters):
        equals = chance.choice(["=", " = "])
        return f"{scheme} " + ", ".join(f'{name.title()}{equals}"{quote(text)}"' for name, text in parameters.items())

    for chance in chances(1000):
        ours, other = (
            {name: damaged(chance, "a", [", Bearer scope=", '\\"']).replace("\n", "") for name in ("scope", "error")}
            for _ in range(2)
        )
        challenges = chance.sample([written("bEarer", ours), written("Basic", other), "Negotiate YQ=="], 3)
        lines = chance.choice([challenges, [", ".join(challenges)]])
        assert bearer_challenge(("www-authenticate", line) for line in lines).items() >= ours.items(), lines


class Documents:
    """Stands in for the egress guard. It dials nothing, and answers each request with the next document."""

    def __init__(self, challenge, *documents):
        self.challenge, self.documents, self.asked = challenge, [{}, *documents], []

    @asynccontextmanager
    async def stream(self, method, url, *_, **options):
        async def whole():
            return Reply(200, url, [], False, json.dumps(self.documents[len(self.asked) - 1]).encode())

        self.asked.append(url)
        headers = [("www-authenticate", self.challenge)]
        yield SimpleNamespace(status=200, url=url, headers=headers, header=lambda name: None, whole=whole)


async def test_damaged_metadata_is_refused_with_the_cause_or_is_for_this_upstream_and_its_issuer():
    def odd(text):
        return damaged(chance, text, ["[", "@", ":99999", "xn--", "\uff0f", "http:"]) if chance.random() < 0.3 else text

    found, limits, clock, upstream = 0, Limits(), SkippingClock(), URL("https://api.test/mcp")
    for chance in chances(1000):
        issuer = odd(METADATA["issuer"])
        resource = {"resource": odd(RESOURCE["resource"]), "authorization_servers": [issuer]}
        documents = [resource, METADATA | {"issuer": odd(issuer)}]
        documents = [damaged_value(chance, each) if chance.random() < 0.2 else each for each in documents]
        egress = Documents(f'Bearer resource_metadata="{odd("https://api.test/about")}"', *documents)
        try:
            provider = await discover(
                Provider(egress, clock, limits, EgressRules(), "oauth", ()), OAuth(), upstream, True
            )
        except ProviderError as error:
            assert str(error).encode()
            continue
        assert URL(provider.resource).host == "api.test", documents
        assert {each.scheme for each in egress.asked} == {"https"}
        assert URL(provider.metadata.issuer).host == egress.asked[-1].host, documents
        found += 1
    assert found > 200


def test_a_token_with_damaged_claims_is_refused_or_gets_only_what_its_groups_earn():
    key, granted = ECKey.generate_key("P-256"), 0
    grants = [{"when": {"realm.groups": "staff"}, "allow": "a__*"}]
    config = Oidc(issuer="https://login.test", audience="gate", algorithms=["ES256"], grants=grants)
    good = {"iss": config.issuer, "aud": ["gate"], "sub": "ann", "exp": 200, "azp": "a", "realm": {"groups": ["staff"]}}
    for chance in chances(400):
        claims = damaged_value(chance, good | {"_claim_names": {"roles": "a"}, "nbf": 50})
        text = jws.serialize_compact({"alg": "ES256"}, json.dumps(claims), key, algorithms=["ES256"])
        try:
            read = verified(damaged(chance, text) if chance.random() < 0.2 else text, KeySet([key]), config, 100, 0)
            identity, scopes = identity_in(read, config), scopes_for(read, config)
        except (BadToken, NotGranted) as error:
            assert str(error)
            continue
        assert identity == [config.issuer, claims["sub"]] and isinstance(claims["sub"], str) and claims["sub"], claims
        assert "gate" in claims["aud"] and claims["exp"] >= 100 and "staff" in claims["realm"]["groups"], claims
        assert scopes.allow == ("a__*",) and client_id_in(read).isprintable()
        granted += 1
    assert granted > 20
