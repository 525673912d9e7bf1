import pytest

from swarmgate.config.egress import EgressRules
from swarmgate.egress import EgressDenied, Unanswered
from swarmgate.protocol.trace import Trace
from swarmgate.sdk import ToolError
from swarmgate.sdk.http import Http, Pool
from tests.egress.network import reply

CREDENTIALS = {"authorization": "Bearer x", "cookie": "a=b", "x-api-key": "k"}


@pytest.mark.parametrize(
    "target",
    ["http://169.254.7.7/", "//0x7f.1/", "http://[::ffff:10.0.0.1]/", "http://inside.test/", "file:///x", "http://["],
)
async def test_each_hop_is_judged(fetch, site, network, target):
    network.names["inside.test"] = ["10.0.0.1"]
    site.pages = {"/": reply(status=302, location="/on"), "/on": reply(status=307, location=target)}
    with pytest.raises(EgressDenied, match="it was redirected") as raised:
        await fetch()
    assert raised.value.sent and set(network.dialled) == {("127.0.0.1", site.port)}


@pytest.mark.parametrize(
    ("status", "method", "becomes"),
    [(301, "POST", "GET"), (302, "PUT", "PUT"), (303, "PUT", "GET"), (307, "POST", "POST"), (308, "POST", "POST")],
)
async def test_within_an_origin_credentials_stay(fetch, site, status, method, becomes):
    site.pages["/a/b"] = reply(status=status, location="c?d=%2f#e")
    got = await fetch("/a/b", method, CREDENTIALS | {"content-type": "a/b"}, b"data")
    last, kept = site.heard[-1], method == becomes
    assert (got.redirected, str(got.url)) == (True, f"{site.url}/a/c?d=%2f")
    assert (last.method, last.body, "content-type" in last.headers) == (becomes, b"data" * kept, kept)
    assert CREDENTIALS.items() <= last.headers.items()


@pytest.mark.parametrize("name", ["site.test", "other.test"])
async def test_credentials_do_not_cross_to_another_port_or_host_nor_come_back(fetch, site, new_site, name):
    other = await new_site(name)
    site.pages["/"] = reply(status=307, location=other.url)
    other.pages["/"] = reply(status=307, location=f"{site.url}/back")
    await fetch(headers=CREDENTIALS | {"accept": "a/b"}, also=[other])
    for heard in (other.heard[0], site.heard[1]):
        assert not CREDENTIALS.keys() & heard.headers.keys() and heard.headers["accept"] == "a/b"
    assert other.heard[0].headers["host"] == other.entry


async def test_the_modes_and_a_loop(fetch, site):
    site.pages["/"] = reply(status=302, location="/")
    assert (await fetch(redirect="manual")).header("location") == "/"
    with pytest.raises(Unanswered, match="redirect mode is error"):
        await fetch(redirect="error")
    with pytest.raises(Unanswered, match="more than 20 times"):
        await fetch()
    assert len(site.heard) == 2 + 21


async def test_trust_ends_at_the_edge_of_the_origin(egress, site, new_site):
    other = await new_site("other.test")
    site.pages = {"/in": reply(status=302, location="/"), "/out": reply(status=302, location=other.url)}
    other.pages["/"] = reply(status=302, location=f"{site.url}/admin")

    def fetch(url, **rules):
        return egress.fetch("GET", url, rules=EgressRules(**rules), trusted=f"{site.url.upper()}/api")

    assert (await fetch(f"{site.url}/in", allow=[])).body == b"ok"
    for url in (other.url, f"{site.url}/out"):
        with pytest.raises(EgressDenied, match=r"other\.test resolves to a loopback"):
            await fetch(url)
    with pytest.raises(EgressDenied, match=r"site\.test resolves to a loopback"):
        await fetch(f"{site.url}/out", private=other.entry)
    assert len(other.heard) == 1 and "/admin" not in [each.target for each in site.heard]


@pytest.mark.parametrize(("method", "code"), [("POST", "OUTCOME_UNKNOWN"), ("GET", "EGRESS_DENIED")])
async def test_a_python_connectors_write_may_have_run_before_a_refused_redirect(egress, site, method, code):
    pool = Pool({})
    pool.egress, pool.rules = egress, EgressRules(private=site.entry)
    site.pages["/"] = reply(status=302, location="http://10.0.0.1/")
    with pytest.raises(ToolError) as raised:
        await Http(pool, Trace.start()).request(method, site.url)
    assert raised.value.code == code
