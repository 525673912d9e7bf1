"""What confinement reads: requests to its proxy, a child's addresses and paths, command lines, and source files."""

import asyncio
import ctypes
import json
import os
import socket
import struct
import sys
from ipaddress import ip_address

import pytest

from swarmgate.children import CannotStart
from swarmgate.config.egress import EgressRules
from swarmgate.confinement import runtimes, sources
from swarmgate.confinement.packages import request_of
from swarmgate.confinement.programs import resolve_program
from swarmgate.confinement.proxy import Proxy
from tests.egress.conftest import clock, egress, network, new_egress, new_site, site  # noqa: F401
from tests.egress.test_proxy import head
from tests.fuzz.chance import chances, damaged, damaged_bytes, damaged_value

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has the supervisor.")


async def test_the_proxy_answers_each_request_and_dials_only_the_listed_host(egress, clock, network, site, caplog):  # noqa: F811
    network.names["other.test"] = ["127.0.0.1"]
    proxy, statuses = Proxy(egress, EgressRules(private=site.entry), clock), []
    await proxy.start()
    for chance in chances(200):
        method, target = chance.choice([("GET", f"{site.url}/a?b"), ("CONNECT", site.entry)])
        target = damaged(chance, target, ["@other.test", "other.test@", "other.test#", "[", "xn--", "%2e", "99999"])
        reader, writer = await asyncio.open_connection("127.0.0.1", proxy.port)
        writer.write(head(proxy, f"{method} {target}"))
        answer = await asyncio.wait_for(reader.readline(), 5)
        writer.close()
        statuses.append(answer[:12])
        assert answer[:12] in (b"HTTP/1.1 200", b"HTTP/1.1 400", b"HTTP/1.1 403"), target
        assert set(network.looked_up) <= {"site.test"} and set(network.dialled) <= {("127.0.0.1", site.port)}, target
    await proxy.close()
    assert len(set(statuses)) == 3 and {each.headers["Host"] for each in site.heard} == {site.entry}
    assert not [each for each in caplog.records if each.exc_info]


@on_linux
def test_an_address_is_read_as_the_c_library_reads_it():
    from swarmgate.confinement.supervisor import _endpoint

    libc, host, port = ctypes.CDLL(None), ctypes.create_string_buffer(64), ctypes.create_string_buffer(8)
    for chance in chances(1000):
        family = chance.choice([socket.AF_INET, socket.AF_INET6, socket.AF_UNIX, socket.AF_UNSPEC, 0x200, 0x102])
        middle = chance.choice([chance.randbytes(12), bytes(10) + b"\xff\xff", bytes(12)])
        address = struct.pack("H", family) + chance.randbytes(6) + middle + chance.randbytes(4) + bytes(4)
        try:
            ours = _endpoint(address[: chance.choice([28, 28, chance.randrange(28)])])
        except PermissionError:
            continue
        numeric = socket.NI_NUMERICHOST | socket.NI_NUMERICSERV  # Nothing is looked up.
        assert libc.getnameinfo(address, len(address), host, 64, port, 8, numeric) == 0
        theirs = ip_address(host.value.decode())
        assert ours == (getattr(theirs, "ipv4_mapped", None) or theirs, int(port.value))


@on_linux
def test_a_childs_path_leads_to_the_file_that_the_kernel_finds(tmp_path):
    from swarmgate.confinement.supervisor import _AT_SYMLINK_NOFOLLOW, _Call

    def identity(open_file, *arguments, **more):
        try:
            descriptor = open_file(*arguments, **more)
        except OSError as error:
            return error.errno
        found = os.fstat(descriptor)
        os.close(descriptor)
        return found.st_dev, found.st_ino

    (start := tmp_path / "a/a/a/a").mkdir(parents=True)
    (start / "a").mkdir()
    (start / "file").touch()
    for name, target in {"up": "..", "link": "file", "loop": "loop"}.items():
        (start / name).symlink_to(target)
    call, folder = _Call.__new__(_Call), os.open(start, os.O_PATH)
    call.thread = os.getpid()  # This process stands in for the child.
    for chance in chances(500):
        steps = chance.choices(["a", "file", "up", "link", "loop", "..", ".", "a/", "é"], k=chance.randint(0, 3))
        path = chance.choice(["", f"{start}/", f"/proc/self/fd/{folder}/"]) + "/".join(steps)
        given = ctypes.create_string_buffer(path.encode() + b"\0up")
        flag, nofollow = chance.choice([(0, 0), (_AT_SYMLINK_NOFOLLOW, os.O_NOFOLLOW)])
        theirs = identity(os.open, path, os.O_PATH | nofollow, dir_fd=folder)
        assert identity(call.open, folder, ctypes.addressof(given), flag) == theirs, path
    os.close(folder)


def test_a_runners_command_line_is_refused_or_names_only_packages_of_a_registry():
    lines = ["npx -y --registry r -p @a/b@1 b --flag x", "uvx --from a[b]==1 --python=3.12 a -- x", "npm exec -- a x"]
    pieces, accepted = [" --call ", " -p ", "git+", "file:", ".tgz", " -- ", " --with-editable ", "../"], 0
    for chance in chances(2000):
        runner, _, rest = chance.choice(lines).partition(" ")
        command = [runner, *damaged(chance, rest, pieces).split(" ")]
        try:
            request = request_of(command)
        except CannotStart as error:
            assert str(error).startswith("cannot")
            continue
        for package in request.packages if request else ():
            assert package[0] not in "-./~" and ":" not in package, command
            assert package.count("/") == package.startswith("@"), command
            assert not {"--call", "--with-editable"} & set(request.options[:1]), command
            accepted += 1
    assert accepted > 500


def test_a_first_line_names_the_program_that_env_or_the_kernel_would_run(tmp_path):
    for chance in chances(200):
        words = chance.choice([["node"], ["python3", "-u"], ["/opt/é/node", "--a=b", "-c"]])
        start = chance.choice([[], ["/usr/bin/env", "-S"], *[["/bin/env"]] * (len(words) == 1)])
        line = "".join(chance.choice([" ", "\t", "  "]) + word for word in [*start, *words])
        end = chance.choice([b"", b"\n", b" \r\n"])
        (tmp_path / "a").write_bytes(
            f"#!{line[chance.randint(0, 1) :]}".encode() + end + chance.randbytes(9) * bool(end)
        )
        assert runtimes.interpreter_of(tmp_path / "a") == words, line


def test_imports_are_followed_however_they_are_written_and_grant_nothing_else(tmp_path):
    (app := tmp_path / "app").mkdir()
    for name in ("app/package.json", "app/used.js", "app/used.py", "app/.env", "app/notes.txt", "outside.js"):
        (tmp_path / name).touch()
    scripts = [
        "import a from './used.js'",
        'require ("./used")',
        'export * from"./used"',
        "await import(\n'./used.js')",
    ]
    modules = ["import os, used.a as b", "from used import (\na)", "def a():\n\timport used"]
    wrong = "import './.env'; require('../outside'); require('./notes.txt'); import('./none/a')"
    for chance in chances(150):
        noise = damaged_bytes(chance, wrong.encode(), ["\0", "a" * 240, "../", "é"])
        (app / "main.js").write_bytes(noise + b"\n" + chance.choice(scripts).encode())
        granted = {each for each in sources.javascript_files(app / "main.js") if each.is_relative_to(tmp_path)}
        assert {each.name for each in granted if each.exists()} == {"main.js", "used.js", "package.json"}, noise
        good = chance.choice([b"", b"\xef\xbb\xbf", b"# coding: latin-1\r\n"]) + chance.choice(modules).encode()
        (app / "main.py").write_bytes(
            text := damaged_bytes(chance, good, ["(" * 300, "-" * 9000, ".a" * 9000, "a" * 300])
        )
        found = sources.python_modules([app / "main.py"], [], [app])
        assert found == {"used.py": app / "used.py"} or (text != good and not found), text


async def test_a_damaged_program_or_manifest_is_refused_with_the_cause_or_is_found(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))  # There is no npx here, so nothing can be downloaded.
    (package := tmp_path / "node_modules/tool").mkdir(parents=True)
    for program in (tmp_path / "node", package / "cli.js"):  # Neither is ever run.
        program.touch(0o755)
    manifest, found = {"version": "1.0.0", "main": "cli.js", "bin": {"tool": "cli.js"}}, 0
    for chance in chances(200):
        value = chance.choice(
            [manifest, manifest, [], damaged_value(chance, manifest), damaged_value(chance, manifest)]
        )
        (package / "package.json").write_bytes(chance.choice([b"", b"\xef\xbb\xbf"]) + json.dumps(value).encode())
        (package / "cli.js").write_bytes(damaged_bytes(chance, b"#!/usr/bin/env node\n"))
        command = chance.choice([["npx", "tool@1.0.0"], ["npx", "tool"], ["node", "node_modules/tool"]])
        try:
            program = await resolve_program(command, {"PATH": str(tmp_path)}, tmp_path, tmp_path / "store", None)
        except CannotStart as error:
            assert str(error).startswith("cannot"), value
            continue
        assert tmp_path not in program.read
        found += tmp_path / "node_modules" in program.read
    assert found > 30
