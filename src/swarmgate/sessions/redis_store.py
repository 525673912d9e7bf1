"""Stores legacy sessions in Redis, for a whole fleet.

A replica keeps a copy of each session that it has served, and Redis notifies it when one changes or ends. So a request
need not wait for Redis, and the session still works while Redis is unavailable.
"""

import asyncio
from collections import OrderedDict
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from swarmgate.config.limits import Limits
from swarmgate.sessions.store import Session
from swarmgate.storage.redis import StoreUnavailable
from swarmgate.storage.redis.link import RedisLink
from swarmgate.storage.redis.script import Script, micros

_SCRIPT = Script(__package__, "sessions", uses=("shares",))


def _session(data: bytes, level: bytes | None, uris: list[bytes]) -> Session:
    session = msgspec.msgpack.decode(data, type=Session)
    session.log_level = level.decode() if level else session.log_level
    session.subscriptions = tuple(sorted(uri.decode() for uri in uris))
    session.as_stored = session.log_level, session.subscriptions
    return session


class RedisSessions:
    """A `SessionStore` that all replicas share."""

    def __init__(self, link: RedisLink, limits: Limits) -> None:
        self._link = link
        self._limits = limits
        self._copies: OrderedDict[str, Session] = OrderedDict()  # The longest-idle session comes first.
        self._current: set[str] = set()  # These sessions' copies are up to date, as no change has been announced.
        self._changes = 0
        link.on_notify.append(self._on_change)
        link.on_missed.append(self._doubt_all)

    def _on_change(self, name: str) -> None:
        if name.startswith("session:"):
            self._changes += 1
            self._current.discard(name.removeprefix("session:"))

    def _doubt_all(self) -> None:
        self._changes += 1
        self._current.clear()

    def _keep(self, session: Session, changes: int) -> Session:
        """Keep a copy of a session.

        `changes` is the count of notifications before Redis was asked. If it has risen since, a notification may have
        been about this session, so the copy is not marked as current.
        """
        session.last_used = self._link.clock.now()
        self._copies[session.id] = session
        self._copies.move_to_end(session.id)
        if self._link.subscribed and changes == self._changes:
            self._current.add(session.id)
        if len(self._copies) > self._limits.stored_sessions:
            self._drop(next(iter(self._copies)))
        return session

    def _drop(self, session_id: str) -> None:
        self._copies.pop(session_id, None)
        self._current.discard(session_id)

    def _copy(self, token_id: str, session_id: str) -> Session | None:
        copy, oldest = self._copies.get(session_id), self._link.clock.now() - self._limits.session_lifetime
        return copy if copy and copy.token_id == token_id and copy.last_used >= oldest else None

    async def open(self, session: Session, idle: float) -> bool:
        limits, changes = self._limits, self._changes
        rules = micros(idle), limits.sessions_per_token, limits.when_full == "refuse", limits.stored_sessions
        data = [msgspec.msgpack.encode(session)]
        if opened := await self._link.run(_SCRIPT, "open", session.token_id, session.id, *rules, values=data):
            self._keep(session, changes)
        return bool(opened)

    async def use(self, token_id: str, session_id: str, fresh: bool = False) -> Session | None:
        copy, changes = self._copy(token_id, session_id), self._changes
        is_current = copy is not None and session_id in self._current and not fresh
        rules = self._limits.sessions_per_token, micros(self._limits.session_lifetime)
        reply = self._link.run(_SCRIPT, "use", token_id, session_id, *rules, urgent=not is_current)
        if copy and is_current:
            reply.add_done_callback(partial(self._drop_if_gone, session_id))
            return self._keep(copy, changes)
        try:
            data = await reply
        except StoreUnavailable:
            if copy is None:  # Answering "ended" would be worse, because no client recovers from that.
                raise
            return self._keep(copy, changes=-1)
        if data:
            return self._keep(_session(*data), changes)
        if copy:
            self._drop(session_id)
        return None

    def _drop_if_gone(self, session_id: str, reply: asyncio.Future[Any]) -> None:
        if not reply.exception() and reply.result() is None:
            self._drop(session_id)

    async def save(self, session: Session) -> None:
        """Save only what has changed, because another replica may be serving the same session."""
        (level, uris), session.as_stored = session.as_stored, (session.log_level, session.subscriptions)
        added, removed = set(session.subscriptions) - set(uris), set(uris) - set(session.subscriptions)
        new_level = session.log_level != level and session.log_level
        await self._link.run_or_defer(_SCRIPT, "save", session.token_id, session.id, new_level, added, removed)

    async def end(self, session: Session) -> None:
        self._drop(session.id)
        await self._link.run_or_defer(_SCRIPT, "close", session.token_id, session.id)

    async def census(self, token_id: str, idle: float) -> tuple[int, int]:
        active, asleep = await self._link.run(_SCRIPT, "census", token_id, micros(idle))
        return active, asleep

    async def sweep(self, idle: float) -> None:
        lifetime = self._limits.session_lifetime
        while (oldest := next(iter(self._copies.values()), None)) and not self._copy(oldest.token_id, oldest.id):
            self._drop(oldest.id)
        with suppress(StoreUnavailable):
            await self._link.run(_SCRIPT, "sweep", micros(min(idle, lifetime)), micros(lifetime))
