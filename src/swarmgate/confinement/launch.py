"""Starts a confined child, and holds its private folders, its proxy and its supervisor for as long as it runs."""

import asyncio
import marshal
import os
import socket
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, closing, suppress
from functools import partial
from importlib.util import find_spec
from ipaddress import IPv4Address, ip_address
from pathlib import Path

from swarmgate.children import CannotStart, Child
from swarmgate.clock import Clock
from swarmgate.config.models import Config
from swarmgate.config.sandbox import SandboxConfig
from swarmgate.confinement.access import (
    Access,
    OffLimits,
    Program,
    listed,
    overlap,
    real,
    system_files,
    written_by_any,
)
from swarmgate.confinement.landlock import Ruleset
from swarmgate.confinement.neighbours import Neighbour, refuse_changes_to
from swarmgate.confinement.packages import request_of
from swarmgate.confinement.programs import resolve_program
from swarmgate.confinement.proxy import Proxy
from swarmgate.confinement.refusals import RefusedHost
from swarmgate.confinement.runtimes import finish
from swarmgate.confinement.supervisor import Endpoint, Supervisor
from swarmgate.confinement.support import why_not_enforceable
from swarmgate.confinement.syscalls import build_filter, numbers
from swarmgate.egress import ConnectFailed, Egress, EgressDenied
from swarmgate.egress.addresses import LINK_LOCAL, METADATA, kind_of
from swarmgate.egress.relays import is_this_machine
from swarmgate.threads import run_in_thread

_LAUNCHER = Path(__file__).with_name("launcher.py")
_INHERITED = ("PATH", "LANG", "LANGUAGE", "TZ")
_LOOPBACK = IPv4Address("127.0.0.1")


def inherited_when_confined(environment: Mapping[str, str]) -> dict[str, str]:
    """Of an environment, a confined child gets only the search path, the locale and the time zone."""
    return {name: value for name, value in environment.items() if name in _INHERITED or name.startswith("LC_")}


class Confinement:
    """What surrounds one confined child. Call `close` once the child has ended, and also if it failed to start."""

    def __init__(
        self,
        config: Config,
        sandbox: SandboxConfig,
        egress: Egress,
        clock: Clock,
        own_ports: Collection[int],
        on_refusal: Callable[[RefusedHost], None],
    ) -> None:
        self._own_ports = own_ports
        self._config = config
        self._sandbox = sandbox
        self._egress = egress
        self._clock = clock
        self._on_refusal = on_refusal
        self._held = AsyncExitStack()
        self.written: Sequence[Path] = ()  # Once the child has started, these are the listed paths that it may change.

    async def start(
        self,
        name: str,
        command: Sequence[str],
        env: Mapping[str, str],
        folder: Path,
        caller: Path | None,
        neighbours: Iterable[Neighbour],
    ) -> Child:
        """Run a connector's command line in `folder`. `caller` is the agent's own folder. Raises `CannotStart`."""
        if reason := why_not_enforceable(bool(self._sandbox.network)):
            raise CannotStart(f"cannot start, as its sandbox cannot be enforced: {reason}")
        access = listed(self._config, self._sandbox, caller)
        await refuse_changes_to(neighbours, access.write)
        self.written = access.write
        store = real(self._config.path(self._config.data_dir)) / "programs" / name
        program = await resolve_program(command, env, folder, store, partial(self._build, store, env))
        # What a program may read is worked out from its own files, so it could widen that by changing them.
        if found := overlap(map(real, program.read), access.write):
            raise CannotStart(
                f"cannot start, as sandbox.write ({found[1]}) would let it change its own program ({found[0]}); "
                "list a narrower folder, or install the program elsewhere"
            )
        # npx prefers a project's `node_modules`, which another server may have created since it started.
        if request_of(command) and (found := overlap(map(real, program.read), written_by_any(self._config, caller))):
            raise CannotStart(
                f"cannot start, as its program ({found[0]}) lies where another confined server may write ({found[1]}); "
                "remove it from there, or set another cwd"
            )
        return await self._run(program, store, access, env, folder)

    async def _build(self, store: Path, env: Mapping[str, str], program: Program, folder: Path) -> None:
        """Run a package's install step, with the listed hosts but without the listed folders or the server's `env`."""
        builder = Confinement(self._config, self._sandbox, self._egress, self._clock, self._own_ports, self._on_refusal)
        async with builder._held:
            child = await builder._run(program, store, Access(write=(folder,)), inherited_when_confined(env), folder)
            await finish(child, "building its package inside the sandbox")

    async def _run(self, program: Program, store: Path, access: Access, env: Mapping[str, str], folder: Path) -> Child:
        own = [real(path) for path in program.read if path.exists()]
        off_limits = OffLimits(self._config)
        for path in own:
            if not path.is_relative_to(store):  # The connector's downloads are all that it sees of the data folder.
                off_limits.refuse(path, "its program")
        try:
            private = self._private_folder()
            proxy = Proxy(self._egress, self._sandbox.egress, self._clock, self._own_ports, self._on_refusal)
            self._held.push_async_callback(proxy.close)
            await proxy.start()
            endpoints = {(_LOOPBACK, proxy.port), *await self._direct_endpoints()}
            folders = {"HOME": str(private / "home")} | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(private / "tmp"))
            orders: dict[str, object] = {
                "command": list(program.command),
                "env": {**folders, **proxy.environment(), **env, **program.env},
            }
            allowed = Access((*system_files(self._config), *own, *access.read), (private, *access.write))
            return await self._launch(orders, folder, allowed, endpoints)
        except OSError as error:
            raise CannotStart(f"cannot start confined: {error}") from None

    async def close(self) -> None:
        await self._held.aclose()

    def _private_folder(self) -> Path:
        holder = tempfile.TemporaryDirectory(prefix="swarmgate-", ignore_cleanup_errors=True)
        self._held.push_async_callback(run_in_thread, holder.cleanup)
        private = real(holder.name)
        for name in ("home", "tmp"):
            (private / name).mkdir()
        return private

    async def _direct_endpoints(self) -> set[Endpoint]:
        """The addresses that each listed `host:port` has now. A host that has none can still be asked of the proxy.

        As in the proxy, no entry opens a cloud's metadata service.
        """
        endpoints: set[Endpoint] = set()
        for entry in self._sandbox.egress.private:
            host, _, port = entry.rpartition(":")
            with suppress(ConnectFailed, EgressDenied, OSError):
                found = map(ip_address, await self._egress.addresses(host.strip("[]"), int(port)))
                endpoints |= {(each, int(port)) for each in found if kind_of(each) != METADATA}
        for address, number in endpoints:
            if number in self._own_ports and is_this_machine(str(address)):
                raise CannotStart(f"cannot start, as sandbox.network lists the gateway's own port, {number}; remove it")
        return endpoints

    async def _launch(self, orders: dict[str, object], folder: Path, access: Access, endpoints: set[Endpoint]) -> Child:
        read, write = access.read, (*access.write, Path(os.devnull))
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                arguments = ["-I", "-S", str(_LAUNCHER), str(theirs.fileno())]
                start = partial(Child.start, sys.executable, arguments, {}, folder)
                if sys.platform == "linux":
                    with closing(Ruleset()) as rules:
                        child = await start([theirs.fileno(), rules.descriptor])
                        self._held.callback(child.kill)
                        rules.allow((*read, Path(f"/proc/{child.pid}")), write)
                    orders |= {"ruleset": rules.descriptor, "filter": build_filter(), "seccomp": numbers()["seccomp"]}
                else:
                    child = await start([theirs.fileno()])
                    self._held.callback(child.kill)
                    orders |= _seatbelt_orders(read, write, endpoints)
            ours.setblocking(False)
            loop = asyncio.get_running_loop()
            await loop.sock_sendall(ours, marshal.dumps(orders))
            ours.shutdown(socket.SHUT_WR)

            def refused(endpoint: Endpoint) -> None:
                loop.call_soon_threadsafe(self._refuse_endpoint, endpoint)

            failure = b""
            while True:  # The socket closes when the launcher becomes the server, or gives up.
                said, listeners = await _receive(ours)
                for listener in listeners:
                    self._held.callback(Supervisor(listener, access.write, endpoints, refused).close)
                if not said:
                    break
                failure += said
        if failure.strip():
            raise CannotStart(f"cannot start confined: {failure.decode(errors='replace').strip()}")
        return child

    def _refuse_endpoint(self, endpoint: Endpoint) -> None:
        address, port = endpoint
        host = f"[{address}]:{port}" if address.version == 6 else f"{address}:{port}"
        can_be_listed = kind_of(address) not in (LINK_LOCAL, METADATA) and port not in self._own_ports
        self._on_refusal(RefusedHost(host, "it is not listed", host if can_be_listed else ""))


def _seatbelt_orders(read: Iterable[Path], write: Iterable[Path], endpoints: set[Endpoint]) -> dict[str, object]:
    """What the launcher passes to the library nono on macOS."""
    library = find_spec("nono_py")
    assert library and library.origin
    return {
        "library": str(Path(library.origin).parents[1]),
        "read": [*map(str, read)],
        "write": [*map(str, write)],
        "ports": [port for address, port in endpoints if address.is_loopback],
    }


async def _receive(link: socket.socket) -> tuple[bytes, list[int]]:
    """Wait for bytes from the launcher, and return them with any descriptor that it sent along."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(link, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(link)
    said, descriptors, _, _ = socket.recv_fds(link, 4096, 1)
    for each in descriptors:
        os.set_inheritable(each, False)
    return said, descriptors
