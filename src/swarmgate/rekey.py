"""Moves what is stored under one master key to the next. `admin.rotation` chooses the key and the moment.

`rekey_records` is the one transaction that rotates. It includes the handover, by which the old key passes the audit
chains to the new one, and which `audit.succession` verifies. `rekey_vault` and `rekey_folder` run whenever a data
folder is opened, and do what cannot be part of that transaction. So they also finish a rotation that was interrupted,
and bring along the folders of a fleet's other replicas.
"""

import os
from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from sqlalchemy import Connection, delete, select, update

from swarmgate.audit import stored
from swarmgate.audit.entry import AuditEntry, encoded
from swarmgate.audit.export import checkpoint
from swarmgate.audit.lines import ChainHead, Handover, HandoverLine
from swarmgate.audit.sealer import Sealer
from swarmgate.audit.signing import Authority, b64
from swarmgate.audit.verify import VerificationError, checkpoints_in, public_key
from swarmgate.auth.master_key import KEY_ID_FILE, MasterKey, noted_key
from swarmgate.auth.tokens import OPERATOR
from swarmgate.auth.vault import Vault, decrypt, encrypt
from swarmgate.clock import Clock
from swarmgate.config.atomic_file import draft_of
from swarmgate.config.connectors import GATEWAY
from swarmgate.config.limits import Limits
from swarmgate.errors import SwarmgateError
from swarmgate.protocol.jsonrpc import encode
from swarmgate.storage import saved
from swarmgate.storage.folder import CLIENTS_FILE
from swarmgate.storage.records import Records, bulk, named_values
from swarmgate.storage.records.tables import approvals, console_passes, vault_keys

_VAULT_DUE = "vault_rotation_due"  # This row of `settings` exists while the vault has a key from before a rotation.
_HOLDS = "holds"  # This names both the journal of shared state's holds and the purpose of its key.
# Each of these columns is encrypted under the key of a purpose, with its row's id as the name.
_ENCRYPTED = {"vault": vault_keys.c.wrapped, "approvals": approvals.c.arguments}


def rekey_records(connection: Connection, old: MasterKey, new: MasterKey, clock: Clock, limits: Limits) -> None:
    for purpose, column in _ENCRYPTED.items():
        table, old_key, new_key = column.table, old.derive(purpose), new.derive(purpose)
        for id in connection.scalars(select(table.c.id)).all():
            value = connection.execute(select(column).where(table.c.id == id)).scalar_one()
            again = _encrypted_again(value, id, [old_key], new_key)
            connection.execute(update(table).where(table.c.id == id).values({column: again}))
    named_values.put(connection, _VAULT_DUE, "")
    connection.execute(delete(console_passes))
    successor = Authority(new.derive("audit"))
    _store_handover(connection, Authority(old.derive("audit")), successor, clock.now())
    old.hand_over(connection, new)
    sealer = Sealer(successor, clock, limits.signing_key_lifetime)
    sealer.resume(stored.heads(connection), stored.last_id(connection))
    entry = AuditEntry(GATEWAY, "key.rotate", {"token": OPERATOR.id, "public_key": successor.public_key})
    bulk.execute(connection, sealer.seal([encoded(entry)]))


def _store_handover(connection: Connection, old: Authority, new: Authority, now: float) -> None:
    """Store a handover at the present ends of the chains. Nothing may be sealed under the old key afterwards."""
    start = _sign_start_again(connection, old, new)
    payload = b64(encode(Handover(now, old.public_key, new.public_key, stored.heads(connection), start)))
    line = HandoverLine(payload, old.sign_handover(payload), new.sign_handover(payload))
    named_values.put(connection, stored.HANDOVERS, encode([*stored.handovers(connection), line]).decode())


def _sign_start_again(connection: Connection, old: Authority, new: Authority) -> dict[str, ChainHead]:
    """Have the new key sign where the last archive ends, and return that place. A false one goes on failing."""
    if lines := [("The database", line) for line in stored.start_lines(connection)]:
        with suppress(VerificationError):
            start = checkpoints_in(lines, public_key(old.public_key), "the database")[0]
            signed = checkpoint(new, start.time, start.heads, start.only, start.archived)
            named_values.put(connection, stored.START, encode(signed).decode())
            return start.heads
    return {}


async def rekey_vault(records: Records, vault: Vault) -> None:
    """Replace the vault's own key before anything more is stored, since the old master key finds it in any backup."""
    if await records.read(partial(named_values.get, name=_VAULT_DUE)) is not None:
        await vault.rotate()
        await records.write(partial(named_values.remove, name=_VAULT_DUE))


def rekey_folder(folder: Path, master: MasterKey) -> None:
    """Encrypt the data folder's own files under the records' key, and then note which key that is."""
    others = [each for each in (*master.former, *master.held) if each.fingerprint != master.fingerprint]
    if not others or noted_key(folder) == master.fingerprint:
        return
    if (path := folder / CLIENTS_FILE).exists():
        old_keys = [each.derive(CLIENTS_FILE) for each in others]
        _replace(path, _encrypted_again(path.read_bytes(), CLIENTS_FILE, old_keys, master.derive(CLIENTS_FILE)))
    if (path := folder / _HOLDS).exists():
        old_keys, lines, times = [each.derive(_HOLDS) for each in others], [], path.stat()
        for line in path.read_bytes().split():
            with suppress(ValueError):  # The journal skips a line that was cut short, too.
                lines.append(b64encode(_encrypted_again(b64decode(line), "", old_keys, master.derive(_HOLDS))))
        _replace(path, b"\n".join(lines))
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))  # The time says when its gateway last ran.
    saved.rekey(folder, [each.derive(saved.KEY_PURPOSE) for each in others], master.derive(saved.KEY_PURPOSE))
    _replace(folder / KEY_ID_FILE, master.fingerprint.encode())


def _encrypted_again(value: bytes, name: str, old_keys: Sequence[bytes], new_key: bytes) -> bytes:
    """Return the value under the new key. One that no old key opens is damaged or done already, and is unchanged."""
    for key in old_keys:
        with suppress(SwarmgateError):
            return encrypt(new_key, decrypt(key, value, name), name)
    return value


def _replace(path: Path, content: bytes) -> None:
    with draft_of(path, 0o600) as draft:
        draft.put_in_place([content])
