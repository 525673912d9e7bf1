"""Shared state for the scripts that `gateway__run` runs. Whatever runs a script uses it like this:

    state = guards[SharedStateGuard].begin_script(call)    # `call` is the call of gateway__run.
    try:
        with state.inner_call(inner, block, attempt):      # Do this for every call that the script makes.
            answer = await pipeline.run(inner)
        state.end_block(block)                             # Do this when a `retryStale` returns or throws.
    finally:
        state.end()

The tool lists `receipts.ARGUMENT` with `receipts.SCHEMA`, and leaves that argument for `begin_script` to read.

A script runs on one replica and its reads end with it, so they are kept here and not in the store. The store still
judges their versions, and knows each block as a writer of its own, with its own place in line.
"""

import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from swarmgate.guards.shared_state.keys import Key, covers, is_concrete, overlaps
from swarmgate.guards.shared_state.store import Read, StateStore
from swarmgate.pipeline.call import Call, Seen
from swarmgate.tasks import Tasks

# Code that waits for something other than a tool can have branches whose calls never overlap.
_WAITS = re.compile(r"\b(setTimeout|setInterval|setImmediate|new\s+Promise|withResolvers)\b")


@dataclass(eq=False, slots=True)
class _ScriptRead:
    read: Read
    used_for: set[Key] = field(default_factory=set)  # A read of a wildcard is used up one key at a time.
    used_for_wide: set[Key] = field(default_factory=set)  # These are the written keys that have a wildcard.

    def is_used_for(self, key: Key) -> bool:
        if key in self.used_for:
            return True
        others = self.used_for_wide if is_concrete(key) else self.used_for | self.used_for_wide
        return any(overlaps(key, other) for other in others)

    def uses(self, key: Key) -> set[Key]:
        return self.used_for if is_concrete(key) else self.used_for_wide


class Attempt:
    """The reads of one run of a `retryStale` block, or of the code outside any block.

    In code without branches, a write rests on the latest read of a key and uses up all of them. With branches, the
    gateway cannot tell which one made which read. A write is then judged by the oldest unused read and uses up the
    newest, so that an old read stands in the way until every branch that may hold it has written.
    """

    def __init__(self, writer: str, has_branches: bool, receipts: Sequence[str] = ()) -> None:
        self.writer = writer  # The store knows the attempt's writes by this name.
        self.receipts = receipts
        self.running = 0
        self.has_branches = has_branches
        self._replies = 0
        self._concrete: dict[Key, list[_ScriptRead]] = {}
        self._wide: list[tuple[Key, _ScriptRead]] = []
        self._from_receipts: set[Key] = set()

    def observe(self, seen: Sequence[Seen]) -> None:
        """Count a reply's reads. What a script has written is no read, or another branch could rest a write on it."""
        self._replies += 1
        for each in seen:
            if not each.is_written and (each.complete or is_concrete(each.key)):
                self._add(each.key, Read(self._replies, each.version, each.stamp))

    def add_receipt_reads(self, reads: Mapping[Key, Read]) -> None:
        """Count, once for each key, the reads that the agent made before the script began."""
        for key in reads.keys() - self._from_receipts:
            self._from_receipts.add(key)
            self._add(key, Read(0, reads[key].version, reads[key].stamp))

    def _add(self, key: Key, read: Read) -> None:
        if is_concrete(key):
            self._concrete.setdefault(key, []).append(_ScriptRead(read))
        else:
            self._wide.append((key, _ScriptRead(read)))

    def unused_reads(self, key: Key) -> list[_ScriptRead]:
        """Return the reads that a write of the key could rest on, with the oldest first."""
        reads = [*self._concrete.get(key, ()), *(read for wide, read in self._wide if covers(wide, key))]
        unused = [each for each in reads if not each.is_used_for(key)]
        return sorted(unused, key=lambda each: (each.read.version, each.read.order))


@dataclass(slots=True)
class InnerCall:
    """Marks a call, in `call.state`, as one that a script has made."""

    script: "ScriptState"
    attempt: Attempt
    enclosing: Sequence[str]  # These writers are the code around the call's block, which waits for it.
    _used: list[tuple[Key, _ScriptRead]] = field(default_factory=list)

    def take_reads(self, checked: Sequence[Key], written: Sequence[Key]) -> dict[Key, Read]:
        """Return the reads that the write is judged by, and use up those of the keys that it changes."""
        reads, changed, has_branches = {}, set(written), self.attempt.has_branches
        for key in checked:
            if unused := self.attempt.unused_reads(key):
                reads[key] = unused[0 if has_branches else -1].read
                if key in changed:
                    self._used += [(key, each) for each in (unused[-1:] if has_branches else unused)]
        for key, each in self._used:
            each.uses(key).add(key)
        return reads

    def give_back_reads(self) -> None:
        """Let a write that was not sent be made again on the same reads."""
        for key, each in self._used:
            each.uses(key).discard(key)


class ScriptState:
    """One running script's part in shared state."""

    def __init__(self, code: str, receipts: Sequence[str], store: StateStore, tasks: Tasks) -> None:
        self._store = store
        self._tasks = tasks
        self._name = f"script {secrets.token_hex(8)}"
        self._waits = _WAITS.search(code) is not None
        self.outside = Attempt(self._writer(0), self._waits, receipts)  # It stands for the code outside any block.
        self._attempts = {(0, 0): self.outside}
        self.writers: set[str] = set()  # These have asked for keys, so they may have a place in line or a turn.

    def _writer(self, block: int) -> str:
        return f"{self._name} block {block}"

    @contextmanager
    def inner_call(self, call: Call, block: int = 0, attempt: int = 0, outer: Sequence[int] = ()) -> Iterator[None]:
        """Mark a call as the script's. Run it inside this, which shows whether the script's calls overlap.

        `block` numbers the innermost `retryStale` that the call was made in, from 1, and `attempt` counts that block's
        runs. Both are 0 outside any block. An attempt begins, with no reads, when a call first names it. `outer`
        numbers the blocks around that one.
        """
        if (reads := self._attempts.get((block, attempt))) is None:
            reads = self._attempts[block, attempt] = Attempt(self._writer(block), self._waits)
        call.state[InnerCall] = InnerCall(self, reads, [self._writer(each) for each in (0, *outer) if each != block])
        waiting = {reads, self.outside}  # A branch of the outer code waits for each block.
        for each in waiting:
            each.running += 1
            each.has_branches |= each.running > 1
        try:
            yield
        finally:
            for each in waiting:
                each.running -= 1

    def end_block(self, block: int) -> None:
        """Give up a finished block's place in line and its turn, so that nobody waits for it."""
        self._leave_line(self._writer(block))

    def end(self) -> None:
        """Give up all that the script has. Call it however the script ended, once its calls have."""
        for writer in list(self.writers):
            self._leave_line(writer)

    def _leave_line(self, writer: str) -> None:
        if writer in self.writers:
            self.writers.remove(writer)
            self._tasks.spawn(self._store.forget(writer))
