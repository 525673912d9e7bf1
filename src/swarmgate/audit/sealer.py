"""Numbering, chaining, signing and storing entries. There is one sealer, and it runs inside a write transaction."""

from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection, bindparam, delete, func, insert, select

from swarmgate.audit.entry import CALL, FORMAT, INTENT, Entry
from swarmgate.audit.signing import FIRST_PREV, Authority, SigningKey, b64, signed_text, text_hash
from swarmgate.clock import Clock
from swarmgate.protocol.jsonrpc import encode
from swarmgate.protocol.refusal import Code, Outcome
from swarmgate.stores.records.tables import audit_bodies, audit_keys, audit_open_intents, audit_records

_ADD_RECORD = insert(audit_records)
_ADD_BODY = insert(audit_bodies)
_OPEN_INTENT = insert(audit_open_intents)
_CLOSE_INTENT = delete(audit_open_intents).where(audit_open_intents.c.call_id == bindparam("call"))


class Sealer:
    def __init__(self, authority: Authority, clock: Clock, key_lifetime: float) -> None:
        self._authority = authority
        self._clock = clock
        self._key_lifetime = key_lifetime
        self._key: SigningKey | None = None
        self._heads: dict[str, tuple[int, str]] = {}
        self._last_id: int | None = None

    def forget(self) -> None:
        """After a failed transaction, what is in memory may be ahead of what is stored."""
        self._key, self._heads, self._last_id = None, {}, None

    def seal(self, connection: Connection, entries: Sequence[Entry]) -> None:
        now = round(self._clock.now(), 6)
        key = self._current_key(connection, now)
        if self._last_id is None:
            self._last_id = connection.scalar(select(func.max(audit_records.c.id))) or 0
        records, bodies, opened, closed = [], [], [], []
        for entry in entries:
            seq, prev = self._heads.get(entry.chain) or self._stored_head(connection, entry.chain)
            seq += 1
            self._last_id += 1
            header = {"v": FORMAT, "chain": entry.chain, "key": key.id, "time": now, "event": entry.event}
            payload = encode(header | entry.fields)
            text = signed_text(b64(payload), prev, seq)
            self._heads[entry.chain] = (seq, digest := text_hash(text))
            link = {"chain": entry.chain, "seq": seq, "prev": prev, "hash": digest, "key": key.id}
            records.append({"id": self._last_id, "payload": payload.decode(), "sig": key.sign(text), **link})
            if body := entry.body:
                bodies.append(
                    {"record_id": self._last_id, "salt": body.salt, "arguments": body.arguments, "result": body.result}
                )
            if entry.event == INTENT:
                opened.append({"call_id": entry.fields["call_id"], "record_id": self._last_id})
            elif entry.closes_intent:
                closed.append({"call": entry.fields["call_id"]})
        steps = ((_ADD_RECORD, records), (_ADD_BODY, bodies), (_OPEN_INTENT, opened), (_CLOSE_INTENT, closed))
        for statement, rows in steps:
            if rows:
                connection.execute(statement, rows)

    def _current_key(self, connection: Connection, now: float) -> SigningKey:
        if self._key is None or not self._key.not_before <= now < self._key.not_after:
            key = self._key = self._authority.issue(now, now + self._key_lifetime)
            connection.execute(insert(audit_keys).values(id=key.id, certificate=key.certificate, sig=key.sig))
        return self._key

    def _stored_head(self, connection: Connection, chain: str) -> tuple[int, str]:
        column = audit_records.c
        newest = select(column.seq, column.hash).where(column.chain == chain).order_by(column.seq.desc()).limit(1)
        row = connection.execute(newest).first()
        return (row.seq, row.hash) if row else (0, FIRST_PREV)


def abandoned_intents(connection: Connection) -> list[Entry]:
    """An outcome of "unknown" for each intent that a stopped gateway left open."""
    joined = audit_open_intents.join(audit_records, audit_records.c.id == audit_open_intents.c.record_id)
    entries = []
    for payload in connection.scalars(select(audit_records.c.payload).select_from(joined).order_by(audit_records.c.id)):
        intent = msgspec.json.decode(payload)
        fields = {name: value for name, value in intent.items() if name not in ("v", "chain", "key", "time", "event")}
        fields.pop("commitments", None)  # their salt stays with the intent
        fields |= {"outcome": Outcome.GATEWAY, "code": Code.OUTCOME_UNKNOWN}
        entries.append(Entry(intent["chain"], CALL, fields, closes_intent=True))
    return entries
