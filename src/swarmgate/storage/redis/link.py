"""One replica's connection to Redis.

Operations run in the order in which they were requested. All those requested during one round trip share the next, and
so share Redis's write to disk. After a failure, every request fails at once until Redis answers again.
"""

import asyncio
import logging
import re
import secrets
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from pydantic import SecretStr
from redis.asyncio import Redis
from redis.asyncio.client import PubSub
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import MasterDownError, NoScriptError, OutOfMemoryError, ReadOnlyError, RedisError, ResponseError

from swarmgate.clock import Clock
from swarmgate.config.fleet import check_redis_files, shown
from swarmgate.config.limits import Limits
from swarmgate.errors import SwarmgateError
from swarmgate.storage.redis import StoreUnavailable
from swarmgate.storage.redis.primary import Primary
from swarmgate.storage.redis.script import PREFIX, Script, micros
from swarmgate.tasks import Tasks

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.2  # This is the pause between attempts to reach Redis again.
_LINGER_SECONDS = 0.05  # A request that is not urgent waits this long for a round trip to share.
_MAX_DEFERRED = 10_000
_CANNOT_STORE = ("MISCONF", "BUSY", "NOREPLICAS")  # The driver has no exception classes for these.
_DEMOTED = (ReadOnlyError, MasterDownError)
_IS_CLUSTER = "is a Redis Cluster, and a fleet needs one primary with all the keys; give it one with cluster mode off"
# A node of a cluster says this word when it is asked for another node's key, or for a database other than 0.
_CLUSTER_ERROR = re.compile(r"\bcluster\b", re.IGNORECASE)

_Command = tuple[object, ...]


@dataclass(slots=True)
class _Request:
    script: Script
    operation: str
    arguments: Sequence[object]
    values: Sequence[bytes]
    reply: asyncio.Future[Any]
    deferrable: bool = False


class RedisLink:
    def __init__(self, url: SecretStr, clock: Clock, limits: Limits) -> None:
        check_redis_files(url)
        self.client = Redis.from_url(  # The client is used directly only for blocking reads and subscriptions.
            url.get_secret_value(),
            socket_timeout=limits.redis_timeout,
            socket_connect_timeout=limits.redis_timeout,
            socket_keepalive=True,
            retry=Retry(NoBackoff(), 0),  # A script whose answer was lost must not run twice.
            protocol=2,
        )
        self.clock = clock
        self.address = shown(url)
        self.replica = secrets.token_hex(8)
        self.failure: str | None = None  # While Redis is unreachable, this says why.
        self.round_trips = 0
        self.tasks = Tasks()
        self.subscribed = False  # This is true while other replicas' notifications arrive.
        self.on_notify: list[Callable[[str], None]] = []
        self.on_missed: list[Callable[[], None]] = []  # These are called when notifications may have been lost.
        database = self.client.connection_pool.connection_kwargs.get("db", 0)
        self.primary = Primary(self.client, database, limits, self.tasks)
        self._dialled_at_change = 0  # Connections that are older than a change of primary may lead to the former one.
        # Unlike keys, channels are shared by all databases, so the name includes the database's number.
        self._channel = f"{PREFIX}rings:{database}"
        self._limits = limits
        self._queue: list[_Request] = []
        self._deferred: deque[_Request] = deque(maxlen=_MAX_DEFERRED)
        self._is_due = False  # This is true if the queue holds a request that must not wait.
        self._sender: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self.tasks.spawn(self._listen())

    async def refuse_cluster(self) -> None:
        """Raise `SwarmgateError` if the server is a node of a cluster. A server that is away passes."""
        try:
            # HELLO names the server's mode, and unlike INFO no ACL can forbid it.
            is_cluster = b"cluster" in await self.client.execute_command("HELLO", 2)  # type: ignore[no-untyped-call]
        except (RedisError, OSError) as error:
            is_cluster = _is_from_cluster(error)
        if is_cluster:
            raise SwarmgateError(f"Redis at {self.address} {_IS_CLUSTER}.")

    def run(
        self, script: Script, operation: str, *arguments: object, values: Sequence[bytes] = (), urgent: bool = True
    ) -> asyncio.Future[Any]:
        """Call `op[operation]` in a script. It runs whether or not the reply is awaited.

        Awaiting the reply may raise `StoreUnavailable`. Redis's MessagePack has no bytes type, so bytes go in `values`.
        Pass False for an absent argument, since None ends a Lua list.
        """
        return self._enqueue(_Request(script, operation, arguments, values, _new_reply()), urgent)

    async def try_run(
        self, script: Script, operation: str, *arguments: object, values: Sequence[bytes] = (), otherwise: Any = None
    ) -> Any:
        """Run an operation that the caller can do without. While Redis is unavailable, the reply is `otherwise`."""
        try:
            return await self.run(script, operation, *arguments, values=values)
        except StoreUnavailable:
            return otherwise

    def run_or_defer(
        self, script: Script, operation: str, *arguments: object, values: Sequence[bytes] = ()
    ) -> asyncio.Future[Any]:
        """Run an operation that is safe to repeat.

        On a failure the reply is None, and it runs first when Redis is back.
        """
        return self._enqueue(_Request(script, operation, arguments, values, _new_reply(), deferrable=True), True)

    def _enqueue(self, request: _Request, urgent: bool) -> asyncio.Future[Any]:
        if self.failure:
            self._refuse(request)
            return request.reply
        self._queue.append(request)
        if urgent:
            self._send_soon()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._stop_waiting)
        return request.reply

    def _stop_waiting(self) -> None:
        self._timer = None
        self._send_soon()

    def _send_soon(self) -> None:
        self._is_due = bool(self._queue)
        if self._sender is None and self._is_due:
            self._sender = self.tasks.spawn(self._send())

    async def _send(self) -> None:
        while self._is_due:
            batch, self._queue, self._is_due = self._queue, [], False
            if self._timer:
                self._timer.cancel()
                self._timer = None
            try:
                unknown = await self._exchange(batch, by_hash=True)
                await self._exchange(unknown, by_hash=False)
            except Exception as error:
                self._fail(error, [each for each in batch if each.deferrable or not each.reply.done()])
        self._sender = None

    async def _exchange(self, batch: list[_Request], by_hash: bool) -> list[_Request]:
        """Send a batch, and remove the requests that were settled.

        Return the rest, whose scripts Redis has not cached.
        """
        if not batch:
            return batch
        if self._dialled_at_change != self.primary.changes:
            self._dialled_at_change = self.primary.changes
            await self._hang_up()
        if not self.primary.since:  # The first operations must already wait for the standbys.
            await self._round_trip([])
        commands = [
            (*self._command(each.script, each.operation, each.arguments, by_hash), *each.values) for each in batch
        ]
        replies = list(zip(batch, await self._round_trip(commands), strict=True))
        batch[:] = [each for each, reply in replies if not self._settle(each, reply)]
        if outage := next((reply for _, reply in replies if _is_outage(reply)), None):
            raise outage
        return batch

    def _command(self, script: Script, operation: str, arguments: Sequence[object], by_hash: bool) -> _Command:
        time = self.clock.store_time()
        now = False if time is None else micros(time)  # With False, the script reads Redis's own clock.
        head = msgspec.msgpack.encode((PREFIX, self._channel, self.replica, now, operation, arguments))
        return ("EVALSHA", script.sha, 0, head) if by_hash else ("EVAL", script.text, 0, head)

    async def _round_trip(self, commands: list[_Command], is_uncached: bool = False) -> list[Any]:
        """Send commands between the check of the primary and the wait for its standbys, and return their replies."""
        primary, pipeline = self.primary, self.client.pipeline(transaction=False)
        check = self._command(primary.script, "check", primary.check_arguments(is_uncached), by_hash=not is_uncached)
        wait = primary.wait_command()
        for command in (check, *commands, wait) if wait else (check, *commands):
            pipeline.execute_command(*command)
        self.round_trips += 1
        checked, *replies = await pipeline.execute(raise_on_error=False)
        waited = replies.pop() if wait else None
        if isinstance(checked, NoScriptError):
            await self._round_trip([], is_uncached=True)
            if not all(isinstance(each, NoScriptError) for each in replies):
                raise RedisError("it answered before it was checked for a failover")
        elif isinstance(checked, Exception):
            raise checked
        else:
            primary.note(checked[1], waited)
        return replies

    async def _hang_up(self) -> None:
        """Close the idle connections. The driver would keep them, although the address may now name another server."""
        with suppress(RedisError, OSError):
            await self.client.connection_pool.disconnect(inuse_connections=False)

    def _settle(self, request: _Request, reply: Any) -> bool:
        if isinstance(reply, NoScriptError) or _is_outage(reply):
            return False
        if isinstance(reply, Exception):
            log.error("Redis refused %s: %s", request.operation, reply)
            if not request.reply.done():
                request.reply.set_exception(reply)
            return True
        self._notify([name.decode() for name in reply[0]])
        if not request.reply.done():
            request.reply.set_result(reply[1])
        return True

    def _refuse(self, request: _Request) -> None:
        if request.deferrable:
            self._deferred.append(request)
        if request.reply.done():
            return
        if request.deferrable:
            request.reply.set_result(None)
        else:
            request.reply.set_exception(StoreUnavailable(f"Redis at {self.address} is unavailable: {self.failure}"))

    def _fail(self, error: Exception, unsettled: list[_Request]) -> None:
        self.failure = f"it {_IS_CLUSTER}" if _is_from_cluster(error) else str(error) or type(error).__name__
        log.error(
            "Redis at %s is unavailable (%s). Until it is back this replica counts budgets alone, and refuses guarded "
            "writes, workflow steps, handoffs and new sessions.",
            self.address,
            self.failure,
        )
        unsettled, self._queue = unsettled + self._queue, []
        for request in unsettled:
            self._refuse(request)
        self._notify_missed()
        self.tasks.spawn(self._recover())

    async def _recover(self) -> None:
        while self.failure:
            await asyncio.sleep(_RETRY_SECONDS)
            try:
                await self.client.set(f"{PREFIX}probe", self.replica)  # A full or read-only Redis still answers PING.
            except _DEMOTED:
                await self._hang_up()
            except (RedisError, OSError):
                pass
            else:
                self.failure = None
        log.warning("Redis at %s is back.", self.address)
        self._queue += self._deferred
        self._deferred.clear()
        self._send_soon()

    async def _listen(self) -> None:
        while True:
            try:
                async with self.client.pubsub() as subscription:
                    changes = self.primary.changes
                    await subscription.subscribe(self._channel)
                    while changes == self.primary.changes:
                        self._on_message(await self._next_message(subscription))
            except (RedisError, OSError):
                self.subscribed = False
                self._notify_missed()
                await asyncio.sleep(_RETRY_SECONDS)

    async def _next_message(self, subscription: PubSub) -> dict[str, Any]:
        """Wait for a message, and ping if none comes.

        A subscription only reads, so it would not notice being cut off.
        """
        if (message := await subscription.get_message(timeout=self._limits.replica_lease)) is None:
            await subscription.ping()
            if (message := await subscription.get_message(timeout=self._limits.redis_timeout)) is None:
                raise TimeoutError
        return dict(message)

    def _on_message(self, message: dict[str, Any]) -> None:
        if message["type"] == "subscribe":
            self.subscribed = True
            self._notify_missed()
        elif message["type"] == "message":
            replica, names = msgspec.msgpack.decode(message["data"])
            if replica != self.replica:  # This replica's own notifications came with the reply.
                self._notify(names)

    def _notify(self, names: list[str]) -> None:
        for name in names:
            for callback in self.on_notify:
                callback(name)

    def _notify_missed(self) -> None:
        for callback in self.on_missed:
            callback()

    async def flush(self) -> bool:
        """Wait until every request is settled, and return whether there were any."""
        self._send_soon()
        if sender := self._sender:
            await asyncio.wait([sender])
        return sender is not None

    async def close(self) -> None:
        await self.flush()
        if self._timer:
            self._timer.cancel()
        while True:  # The driver can swallow a cancellation that arrives just as it connects or finishes a write.
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_SECONDS):
                    await self.tasks.cancel()
                break
        self.failure = "the gateway has shut down"
        await self.client.aclose()


def _new_reply() -> asyncio.Future[Any]:
    reply = asyncio.get_running_loop().create_future()
    reply.add_done_callback(lambda done: done.cancelled() or done.exception())  # The link logs failures itself.
    return reply


def _is_from_cluster(error: Exception) -> bool:
    return isinstance(error, ResponseError) and bool(_CLUSTER_ERROR.search(str(error)))


def _is_outage(reply: object) -> bool:
    if not isinstance(reply, ResponseError):
        return isinstance(reply, Exception)
    return (
        isinstance(reply, (OutOfMemoryError, *_DEMOTED))
        or str(reply).startswith(_CANNOT_STORE)
        or _is_from_cluster(reply)
    )
