"""Writing and checking the lockfile, and what a running gateway makes of it.

`survey` is not an admin operation: it is about the files as they are now, which a running gateway may not have read.
"""

from dataclasses import asdict, dataclass

from swarmgate.guards.lockfile.contracts import ContractChange
from swarmgate.guards.lockfile.file import Locked
from swarmgate.guards.lockfile.guard import LockfileGuard
from swarmgate.operations import Operator, Parts, no_connector, operation
from swarmgate.protocol.jsonrpc import Json


@dataclass(frozen=True)
class Survey:
    contracts: Locked  # These are what the lockfile should hold now.
    changes: list[ContractChange]
    unreachable: dict[str, str]  # This says why each connector could not be read. Each keeps its entry.
    warnings: list[str]


async def survey(gateway: Parts, only: list[str], will_lock: bool = False) -> Survey:
    """Read every connector, or those named, and compare each with its entry."""
    lock, backends = gateway.guards[LockfileGuard], gateway.catalogue.backends
    found = Survey(dict(lock.locked or {}), [], {}, [])
    known = sorted({*backends, *found.contracts})
    if unknown := [name for name in only if name not in known]:
        raise no_connector(unknown[0], known)
    names = sorted(set(only)) or known
    for name in backends.keys() & names:
        backends[name].refresh()
    for name in names:
        if (backend := backends.get(name)) is None:
            found.changes.extend(lock.changes(name, None))
            del found.contracts[name]
            continue
        await backend.first_read()
        if backend.offered is None:
            found.unreachable[name] = backend.health.last_error or "did not answer"
            continue
        locked, now = found.contracts.get(name), lock.contract(backend.connector, backend.offered)
        found.contracts[name] = now
        found.changes.extend(lock.changes(name, now))
        if locked and now.requests and not locked.requests and not will_lock:
            found.warnings.append(f"{name}: its requests are not locked; `swarmgate lock` adds them")
        found.warnings.extend(f"{name}: {gateway.maskers.scrub(each)}" for each in backend.offered.problems)
    return found


@operation("lock/status", role="viewer")
async def status(admin: Operator) -> Json:
    """How the connectors, as the gateway last read them, differ from the lockfile that it enforces."""
    lock, catalogue = admin.gateway.guards[LockfileGuard], admin.gateway.catalogue
    await catalogue.settle(fully=True)
    changes = [change for backend in catalogue.backends.values() for change in lock.drift(backend)]
    for name in sorted((lock.locked or {}).keys() - catalogue.backends.keys()):
        changes += lock.changes(name, None)
    return {
        "enforced": lock.locked is not None,
        "changes": [asdict(change) for change in changes],
        "unreachable": {name: each.health.last_error for name, each in catalogue.backends.items() if not each.listing},
    }
