"""What a user is told when a confined server fails, and what is recorded."""

import sys
from ipaddress import ip_address

import pytest

from swarmgate.config.limits import Limits
from swarmgate.config.load import load_config
from swarmgate.config.models import Config
from swarmgate.config.sandbox import SandboxConfig
from swarmgate.confinement.explanations import explain, explain_lookup
from swarmgate.confinement.launch import Confinement
from swarmgate.confinement.refusals import PER_WINDOW, WINDOW, RefusalLog, RefusedHost
from swarmgate.confinement.support import why_not_enforceable
from swarmgate.egress import Egress
from tests.egress.network import PUBLIC, Network, reply
from tests.support.clock import SkippingClock, eventually
from tests.support.gateway import text_of
from tests.support.outside import npm_server, program, python_server

confines = pytest.mark.skipif(sys.platform != "linux" or bool(why_not_enforceable(True)), reason="cannot confine")

READ = "does not list /srv/my notes/a. To permit it, add it or its folder to connectors.c.sandbox.read"
WRITE = "change /srv/my notes/a. To permit it, add its folder to connectors.c.sandbox.write"


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("Error: EACCES: permission denied, open '/srv/my notes/a'", READ),
        ("Error: EACCES: permission denied, mkdir '/srv/my notes/a'", WRITE),
        ("PermissionError: [Errno 13] Permission denied: '/srv/my notes/a'", READ),
        ("failed to load: open /srv/my notes/a: permission denied", READ),
        ("mkdir /srv/my notes/a: permission denied", WRITE),
        ("fatal: cannot change to '/srv/my notes/a': Permission denied", READ),
        ("fatal: Unable to create '/srv/my notes/a': Permission denied", WRITE),
        ("[Errno 13] Permission denied: '/srv/read/a'", "add its folder to connectors.c.sandbox.write"),
        ("[Errno 13] Permission denied: '/proc/1/environ'", "which no setting permits"),
        ("[Errno 13] Permission denied: '/srv/write/a'", None),
        ("git@example.com: Permission denied (publickey).", None),
        ("permission denied for table users", None),
    ],
)
def test_a_refused_path_is_read_from_each_languages_words(project, error, expected):
    sandbox = {"read": "/srv/read", "write": "/srv/write"}
    config = load_config(project({"c": {"command": "x", "sandbox": sandbox}}).folder / "swarmgate.yaml")
    said = explain(error, "c", config.connectors["c"].sandbox, config, str)
    assert [expected in each for each in said] == ([True] if expected else [])


def test_a_lookup_that_went_round_the_proxy_names_its_host():
    [said] = explain_lookup("Error: getaddrinfo EAI_AGAIN api.test", "c", str)
    assert "api.test only if connectors.c.sandbox.network lists it" in said


async def test_no_listed_host_opens_a_metadata_address_for_direct_connections():
    network = Network({"db.test": ["10.0.0.5"], "sly.test": ["100.100.100.200"], "slyer.test": ["169.254.7.7"]})
    sandbox = SandboxConfig(network=["db.test:5432", "sly.test:80", "slyer.test:80", "[fd00:ec2::254]:80"])
    egress = Egress(Limits(), network, network.dial)
    confinement = Confinement(Config(connectors={}), sandbox, egress, SkippingClock(), (), print)
    assert await confinement._direct_endpoints() == {(ip_address("10.0.0.5"), 5432)}
    assert not network.dialled


async def test_a_flood_of_refusals_is_counted_in_few_masked_records(caplog):
    clock, records = SkippingClock(), []
    refusals = RefusalLog(clock, lambda _, text: text.replace("secret", "[masked]"), records.append)
    for number in [0, *range(1000)]:
        refusals.note("c", RefusedHost(f"secret{number}.test:443", "it is not listed", f"secret{number}.test"))
    assert len(records) == len(caplog.records) == PER_WINDOW
    await clock.skip(WINDOW)
    assert [(each["host"], each["count"]) for each in records[PER_WINDOW:]] == [("[masked]0.test:443", 1), ("", 990)]
    assert "secret" not in f"{records}{caplog.text}"


CONNECTOR = '''
from swarmgate.sdk import Connector, Context

connector = Connector("c")


@connector.query
async def get(url: str, context: Context) -> str:
    """Get a page."""
    return (await context.http.request("GET", url)).text
'''


@confines
async def test_a_refused_host_reaches_the_agent_and_the_report(project, stack, egress, site, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/c.py").write_text(CONNECTOR)
    folder = project({"c": {"python": "code/c.py", "sandbox": {"network": site.entry}}})
    running = await stack.enter_async_context(folder.run(egress=egress))
    wire = await running.wire()
    assert "ok" in text_of(await wire.call("c__get", {"url": site.url}))
    refused = await wire.call("c__get", {"url": "https://other.test/"})
    assert "add other.test to connectors.c.sandbox.network" in refused["content"][-1]["text"]
    await eventually(lambda: running.records(event="sandbox.refused"))
    await running.settle(fully=True)
    [row] = (await running.perform("reports/security"))["hosts"]
    assert (row["connector"], row["host"], row["entry"], row["count"]) == ("c", "other.test:443", "other.test", 1)


@confines
def test_check_names_the_path_that_kept_a_server_from_starting(project, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("text")
    code = {"python": (sys.executable, "-c", "open({!r})"), "node": (program("node"), "-e", "fs.readFileSync({!r})")}
    servers = {
        name: {"command": command, "args": [flag, text.format(str(notes))], "sandbox": {}}
        for name, (command, flag, text) in code.items()
    }
    said = " ".join(project(servers).cli("check", check=False).stdout.split())
    for name in servers:
        assert f"does not list {notes}. To permit it, add it or its folder to connectors.{name}.sandbox.read" in said


@confines
async def test_the_real_fetch_server_reaches_only_public_hosts(project, stack, egress, site, network):
    network.names |= {"public.test": [PUBLIC], "inside.test": ["10.0.0.5"]}
    command = python_server("mcp-server-fetch", "mcp-server-fetch==2026.10.24")
    folder = project({"f": {"command": command, "sandbox": {"network": ["*", site.entry]}}})
    wire = await (await stack.enter_async_context(folder.run(egress=egress))).wire()

    async def fetch(url):
        return str((await wire.call("f__fetch", {"url": url, "raw": True}))["content"])

    site.pages["/page"] = reply(b"the page itself")
    assert "the page itself" in await fetch(f"{site.url}/page")
    network.dialled.clear()
    site.pages["/away"] = reply(status=302, location="http://inside.test/")
    assert "add inside.test:80 to connectors.f.sandbox.network" in await fetch(f"{site.url}/away")
    assert "add inside.test:443 to connectors.f.sandbox.network" in await fetch("https://inside.test/")
    await fetch("https://public.test/")
    assert set(network.dialled) == {("127.0.0.1", site.port), (PUBLIC, 443)}


@confines
async def test_the_real_filesystem_server_is_told_which_folder_to_list(project, stack, tmp_path):
    (docs := tmp_path / "docs").mkdir()
    folder = project({"f": npm_server("filesystem", docs) | {"sandbox": {"read": "docs"}}})
    wire = await (await stack.enter_async_context(folder.run())).wire()
    result = await wire.call("f__write_file", {"path": str(docs / "a.txt"), "content": "text"})
    assert "a.txt. To permit it, add its folder to connectors.f.sandbox.write" in result["content"][-1]["text"]
