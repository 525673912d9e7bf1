"""Work on a large result, done in a thread so that other callers are answered meanwhile."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

_CHARACTERS, _VALUES = 256 * 1024, 10_000  # up to these, masking takes a few milliseconds
_thread = ThreadPoolExecutor(1, "large-results")  # more would only take turns at the GIL, ahead of the event loop


def is_large(value: Any) -> bool:
    """It looks no further than it must, so its own cost is bounded."""
    values, characters = [value], 0
    for each in values:
        if (kind := type(each)) is str:
            characters += len(each)
        elif kind is dict or kind is list:
            if len(values) + len(each) > _VALUES:
                return True
            values += each.values() if kind is dict else each
    return characters > _CHARACTERS


async def run_in_thread(work: Callable[..., T], *arguments: Any) -> T:
    """If the caller is cancelled the work may go on, so it must change nothing that the caller still uses."""
    return await asyncio.get_running_loop().run_in_executor(_thread, work, *arguments)
