import gc
import logging
import os
import tempfile
from contextlib import AsyncExitStack

import pytest
import uvloop
from hypothesis import settings

from tests.support.gateway import ERAS, MASTER_KEY, Project, write_config
from tests.support.outside import sdk_fixture
from tests.support.ports import free_port
from tests.support.quick import cli, no_scheduled_probes, no_spare_worker, prompt_shutdown  # noqa: F401
from tests.support.servers import asgi_server, listening
from tests.support.stores import database_url, fleet, new_fleet, postgres_server, redis_server, redis_url, stores  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


# Whole runs with many processes, a browser or many agents. `make test-slow` has them, and `make test` the rest.
SLOW = (
    "tests/reload/deploy/",
    "tests/apps/test_fleet.py",
    "tests/apps/test_official_examples.py",
    "tests/egress/test_confined.py::test_the_real",
    "tests/egress/test_confined.py::test_check",
    "tests/egress/test_proxy.py::test_real_clients",
    "tests/console/test_refused_hosts.py",
    "tests/endurance/",
    "tests/confinement/test_enforcement.py",
    "tests/confinement/test_programs.py",
    "tests/confinement/test_real_servers.py",
    "tests/fleet/",
    "tests/guards/search/test_semantic.py",
    "tests/auth/test_attribution.py::test_the_name_of_a_client_passes",
    "tests/auth/test_attribution.py::test_both_databases",
    "tests/auth/test_people_fleet.py",
    "tests/auth/test_people.py::test_two_people",
    "tests/auth/test_people.py::test_the_command",
    "tests/retention/",
    "tests/storage/records/",
    "tests/guards/shared_state_model/",
    "tests/guards/shared_state/test_scripts.py::test_a_hundred",
    "tests/guards/shared_state/test_scripts.py::test_the_real",
    "tests/console/test_scripts.py",
    "tests/scripts/test_real_servers.py",
    "tests/scripts/test_guards.py::test_the_guards_of",
    "tests/scripts/test_guards.py::test_the_lockfile",
    "tests/scripts/test_running.py::test_a_script_that_computes_or",
    "tests/scripts/test_running.py::test_a_free_place_goes_to",
    "tests/scripts/test_running.py::test_the_tool_and_its_spare",
    "tests/scripts/test_guards.py::test_a_script_waits_for_an",
    "tests/scripts/test_guards.py::test_a_block_that_has_sent",
    "tests/scripts/test_guards.py::test_a_hundred_contending_scripts_all",
    "tests/guards/flow/test_sequences.py",
    "tests/guards/flow/test_operating.py",
    "tests/guards/flow/test_confirming.py",
    "tests/console/test_flow.py",
    "tests/console/test_deciding.py",
    "tests/console/test_stale_pages.py",
    "tests/console/test_finding.py",
    "tests/console/test_live_demo.py",
    "tests/console/test_reporting.py",
    "tests/console/test_incident.py",
    "tests/console/test_roles.py",
    "tests/console/test_rules.py",
    "tests/console/test_search.py",
    "tests/fuzz/",
    "tests/server/test_tls_programs.py",
    "tests/released/",
    "tests/sandbox/test_memory.py",
    "tests/sandbox/test_time.py",
    "tests/sdk/test_new.py",
    "tests/masking/test_corpus.py::test_a_sample",
    "tests/masking/test_corpus.py::test_the_whole_corpus",
    "tests/masking/test_linear.py",
    "tests/masking/test_real_output.py",
    "tests/onboarding/test_adoption.py::test_a_permission_returns_only_with_the_same_server",
    "tests/onboarding/test_bridge.py",
    "tests/onboarding/test_first_use.py",
    "tests/everyday/test_running.py",
    "tests/onboarding/test_workspaces.py",
    "tests/guards/shared_state/test_swarm.py::test_a_hundred_agents",
    "tests/notify/test_events.py",
    "tests/sinks/test_restore.py",
    "tests/console/test_status.py",
    "tests/guards/rule_helpers/test_real_parsers.py",
    "tests/guards/rule_helpers/test_recipes.py",
    "tests/teams/test_guide.py",
    "tests/teams/test_stock_provider.py",
    "tests/teams/test_in_browser.py",
    "tests/test_demo.py",
    "tests/test_docs.py::test_the_commands_of_a_page",
    "tests/test_real_servers.py",
)


def pytest_configure(config):
    """Keep fixtures that outlast a test out of the user's settings folder too."""
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    os.environ["XDG_CONFIG_HOME"] = folder.name


def pytest_itemcollected(item):
    if item.nodeid.startswith(SLOW):
        item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()  # the imported modules would else be scanned again and again
    gc.set_threshold(20_000)


def pytest_asyncio_loop_factories(config, item):
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture(autouse=True)
def _own_master_key(monkeypatch):
    monkeypatch.setenv("SWARMGATE_MASTER_KEY", MASTER_KEY)
    monkeypatch.delenv("SWARMGATE_CONFIG", raising=False)


@pytest.fixture(autouse=True)
def _own_settings_folder(monkeypatch):
    """What `connect` remembers in one test must not steer the commands of the next."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("XDG_CONFIG_HOME", folder)
        yield


@pytest.fixture(autouse=True)
def _own_log():
    """A command that runs in this process sets the log up for itself."""
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    yield
    root.handlers[:] = [each for each in root.handlers if each in handlers]
    root.setLevel(level)
    logging.getLogger("swarmgate").setLevel(logging.NOTSET)


@pytest.fixture(params=ERAS)
def era(request):
    return request.param


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def project(tmp_path):
    """`project(connectors, **settings)` writes a swarmgate.yaml."""

    def write(connectors, **settings):
        write_config(tmp_path, connectors, **settings)
        return Project(tmp_path)

    return write


@pytest.fixture
def start(project, stack):
    """`await start(connectors, **settings)` runs a gateway in this process until the test ends."""
    return lambda connectors, **settings: stack.enter_async_context(project(connectors, **settings).run())


@pytest.fixture
def sdk_server(stack):
    """`await sdk_server(MCPServer)` serves it in both eras, and gives its connector settings."""

    async def serve(server):
        return {"url": await stack.enter_async_context(asgi_server(server.streamable_http_app())) + "/mcp"}

    return serve


@pytest.fixture(scope="session")
def fixture_url():
    """The Python SDK's own conformance fixture."""
    port = free_port()
    with listening(sdk_fixture(port), port):
        yield f"http://127.0.0.1:{port}/mcp"
