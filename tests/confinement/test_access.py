"""What a `sandbox` may list."""

from pathlib import Path

import pytest

from swarmgate.auth.master_key import key_file
from swarmgate.children import CannotStart
from swarmgate.config.load import load_config
from swarmgate.confinement import access
from swarmgate.errors import SwarmgateError
from tests.masking.work import count_lines


def load(folder, sandbox, more=""):
    (folder / "swarmgate.yaml").write_text(f"{more}connectors:\n  one:\n    command: cat\n    sandbox: {sandbox}\n")
    return load_config(folder / "swarmgate.yaml")


def listed(folder, sandbox, caller=None, more=""):
    config = load(folder, sandbox, more)
    return access.listed(config, config.connectors["one"].sandbox, caller)


@pytest.mark.parametrize("key", ["read", "write"])
def test_a_listing_that_would_expose_the_gateway_is_refused(tmp_path, key):
    (tmp_path / "link").symlink_to(tmp_path)
    exposed = {
        ".": "the configuration",
        "link": "the configuration",
        "caller": "the configuration",
        ".swarmgate/part": "the data folder",
        key_file(): "the master key",
        "tls": "the TLS key",
        "/proc/1": "memory and environment",
    }
    for entry, what in exposed.items():
        with pytest.raises(CannotStart, match=f"sandbox.{key}: .* would expose .*{what}"):
            listed(tmp_path, f"{{{key}: ['{entry}']}}", tmp_path, "tls: {cert: tls/cert.pem, key: tls/key.pem}\n")


def test_caller_is_the_agents_folder_or_nothing(tmp_path):
    (work := tmp_path / "work").mkdir()
    assert listed(tmp_path, "{write: ' Caller '}", work).write == (work,)
    assert listed(tmp_path, "{write: caller}").write == ()


def test_a_link_that_a_server_could_change_is_refused(tmp_path):
    for name in ("work", "private"):
        (tmp_path / name).mkdir()
    (tmp_path / "work/notes").symlink_to(tmp_path / "private")
    assert listed(tmp_path, "{read: work/notes}").read == (tmp_path / "private",)
    with pytest.raises(CannotStart, match="leads through the link"):
        listed(tmp_path, "{read: work/notes, write: work}")


def test_the_gateways_code_cannot_be_written(tmp_path):
    with pytest.raises(CannotStart, match="the gateway's own code"):
        listed(tmp_path, f"{{write: '{Path(access.__file__).parent}'}}")


def test_a_configuration_among_the_systems_files_is_left_out(tmp_path, monkeypatch):
    for name in ("gateway", "lib"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(access, "_SYSTEM", str(tmp_path))
    granted = access.system_files(load(tmp_path / "gateway", "{}"))
    assert tmp_path / "lib" in granted
    assert not any(map((tmp_path / "gateway/swarmgate.yaml").is_relative_to, granted))


@pytest.mark.parametrize(
    ("sandbox", "cause"),
    [("", "sandbox is blank"), ("{network: localhost}", "needs a port"), ("{read: ['']}", "must be a folder")],
)
def test_a_mistake_is_named(tmp_path, sandbox, cause):
    with pytest.raises(SwarmgateError, match=cause):
        load(tmp_path, sandbox)


def test_network_becomes_rules_for_the_guard(tmp_path):
    config = load(tmp_path, "{network: [API.example.com, '*.example.org:8443', ' LocalHost:5432']}")
    rules = config.connectors["one"].sandbox.egress
    assert (rules.allow, rules.private) == (("api.example.com", "*.example.org:8443"), ("localhost:5432",))


def test_a_program_is_compared_with_the_writable_folders_in_linear_work():
    def lines(size):
        program = [Path(f"/app/module{number}.py") for number in range(size)]
        written = [Path(f"/app/module{number}") for number in range(size)]
        assert access.overlap(program, written) is None
        for place in (Path("/"), Path("/app"), program[0], program[0] / "inside"):
            assert access.overlap(program, [*written, place]) == (program[0], place)
        return count_lines(lambda: access.overlap(program, written))

    assert lines(100) < 11 * lines(10)
