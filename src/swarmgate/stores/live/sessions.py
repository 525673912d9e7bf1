"""Legacy sessions."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Protocol

from swarmgate.clock import Clock
from swarmgate.config.limits import Limits


@dataclass(slots=True)
class Session:
    id: str
    token_id: str
    version: str
    capabilities: bytes  # JSON
    log_level: str = "debug"
    subscriptions: tuple[str, ...] = ()
    last_used: float = 0.0


class SessionStore(Protocol):
    async def open(self, session: Session) -> None: ...

    async def use(self, token_id: str, session_id: str) -> Session | None:
        """The session, marked as used now. None if it has ended or belongs to another token."""

    async def save(self, session: Session) -> None: ...

    async def end(self, session: Session) -> None: ...

    async def sweep(self) -> None: ...


class MemorySessions:
    def __init__(self, clock: Clock, limits: Limits) -> None:
        self._clock = clock
        self._limits = limits
        self._by_token: dict[str, OrderedDict[str, Session]] = {}  # longest idle first
        self._count = 0

    async def open(self, session: Session) -> None:
        if self._count >= self._limits.stored_sessions:
            max(self._by_token.values(), key=len).popitem(last=False)
            self._count -= 1
        session.last_used = self._clock.now()
        self._by_token.setdefault(session.token_id, OrderedDict())[session.id] = session
        self._count += 1

    async def use(self, token_id: str, session_id: str) -> Session | None:
        sessions = self._by_token.get(token_id)
        session = sessions.get(session_id) if sessions else None
        now = self._clock.now()
        if not sessions or session is None or now - session.last_used > self._limits.session_lifetime:
            return None
        session.last_used = now
        sessions.move_to_end(session_id)
        return session

    async def save(self, session: Session) -> None:
        """`use` hands out the stored object itself, so there is nothing to copy."""

    async def end(self, session: Session) -> None:
        if self._by_token.get(session.token_id, OrderedDict()).pop(session.id, None):
            self._count -= 1

    async def sweep(self) -> None:
        oldest = self._clock.now() - self._limits.session_lifetime
        for token_id, sessions in list(self._by_token.items()):
            while sessions and next(iter(sessions.values())).last_used < oldest:
                sessions.popitem(last=False)
                self._count -= 1
            if not sessions:
                del self._by_token[token_id]
