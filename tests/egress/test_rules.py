"""`egress.allow` and `egress.private`, as they are written and as they act."""

import pytest

from swarmgate.config.egress import EgressRules
from swarmgate.config.load import load_config
from swarmgate.egress import EgressDenied, Unanswered
from swarmgate.errors import SwarmgateError
from tests.egress.network import PUBLIC


@pytest.fixture
def read(tmp_path):
    def load(line):
        (tmp_path / "swarmgate.yaml").write_text(f"connectors:\n  a:\n    bundle: a.js\n    egress:\n      {line}\n")
        return load_config(tmp_path / "swarmgate.yaml").connectors["a"].egress

    return load


@pytest.mark.parametrize(
    ("line", "clean"),
    [
        ("allow: API.Example.com.", "allow: [api.example.com]"),
        ("allow: [' https://api.example.com/ ']", "allow: [api.example.com]"),
        ("allow: ['https://*.example.com:8443']", "allow: ['*.example.com:8443']"),
        ("allow: [bücher.test]", "allow: [xn--bcher-kva.test]"),
        ("private: https://DB.internal", "private: ['db.internal:443']"),
        ("private: ['10.5:80', '[0:0::1]:80']", "private: ['10.0.0.5:80', '[::1]:80']"),
    ],
)
def test_an_entry_as_people_write_it(read, line, clean):
    assert read(line) == read(clean) != EgressRules()


@pytest.mark.parametrize("given", [{}, {"allow": []}, {"allow": "*"}, {"allow": "*.a.test:81", "private": "[::1]:80"}])
def test_rules_that_are_handed_to_a_child_are_read_back_the_same(given):
    rules = EgressRules(**given)
    assert EgressRules.model_validate_json(rules.model_dump_json()) == rules


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("allow: a.test, b.test", "write one on each line"),
        ("allow: ['a.*.test']", "is not a host"),
        ("allow: ['*a.test']", "is not a host"),
        ("allow: [443]", "is not a host"),
        ("allow: ['ftp://a.test']", "is not a host"),
        ("allow: ['a.test:0']", "is not a host"),
        ("allow: ['https://a.test/v1']", "only those are checked; write a.test"),
        ("allow: ['a.test@b.test']", "only those are checked"),
        ("allow: ['localhost:3000']", "under private"),
        ("allow: [10.0.0.5]", "under private"),
        ("allow:  # a.test", "allow: [] for no public host"),
        ("private: [10.0.0.0/8]", "is a range of addresses"),
        ("private: [db.internal]", "needs a port"),
        ("private: ['*.internal:80']", "cannot hold a wildcard"),
        ("private: ['169.254.7.7:80']", "link-local"),
    ],
)
def test_a_mistake_is_named(read, line, said):
    with pytest.raises(SwarmgateError) as raised:
        read(line)
    assert said in str(raised.value) and "connectors.a.egress" in str(raised.value)


@pytest.mark.parametrize(
    ("allow", "reached", "refused"),
    [
        ("a.test", "a.test A.TEST.:81", "b.a.test ba.test a.test.b.test 8.0.0.1"),
        ("*.a.test", "b.a.test c.b.a.test:81", "a.test ba.test"),
        ("a.test:443", "a.test a.test:443", "a.test:80 a.test:4430"),
        ("8.0.0.1", "8.0.0.1 0x8.1", "a.test 18.0.0.1"),
        ("*", "a.test 8.0.0.1", ""),
        ([], "", "a.test 8.0.0.1"),
    ],
)
async def test_an_unlisted_host_is_not_even_looked_up(egress, network, allow, reached, refused):
    rules, network.names = EgressRules(allow=allow), {name: [PUBLIC] for name in ("a.test", "b.a.test", "c.b.a.test")}
    for host in refused.split():
        with pytest.raises(EgressDenied, match="is not a listed host"):
            await egress.fetch("GET", f"https://{host}/", rules=rules)
    assert not network.looked_up and not network.dialled
    for host in reached.split():
        with pytest.raises(Unanswered, match="cannot be reached"):
            await egress.fetch("GET", f"https://{host}/", rules=rules)
    assert [address for address, _ in network.dialled] == [PUBLIC] * len(reached.split())


async def test_private_opens_one_host_and_port_to_those_who_list_it(egress, site, new_site):
    other, rules = await new_site("site.test"), EgressRules(allow=[], private=site.entry)
    assert (await egress.fetch("GET", site.url, rules=rules)).body == b"ok"
    assert (await egress.fetch("GET", site.url, rules=rules, trusted=site.url)).body == b"ok"
    for url, under in [  # the last two would find an open connection, if pools were shared
        (other.url, rules),
        (f"http://127.0.0.1:{site.port}", rules),
        (site.url, EgressRules()),
        (site.url, EgressRules(allow="site.test")),
    ]:
        with pytest.raises(EgressDenied):
            await egress.fetch("GET", url, rules=under)
    assert len(site.heard) == 2 and not other.heard
