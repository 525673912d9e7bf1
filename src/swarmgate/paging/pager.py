"""The sizing stage, and `gateway__more`, which gives a caller the pages that were kept for it."""

import secrets

import msgspec

from swarmgate.config.limits import Limits
from swarmgate.guards.halts.guard import HaltGuard
from swarmgate.guards.shared_state.guard import withhold_reads
from swarmgate.guards.shared_state.store import Seen
from swarmgate.paging import MORE, Page, Sizes, paginate, tokens_in
from swarmgate.pipeline.builtin_tools import BuiltinTool, builtin_entry
from swarmgate.pipeline.call import Call
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Code, Refusal
from swarmgate.storage.expiring.store import ExpiringStore
from swarmgate.threads import run_in_thread

_ENTRY = builtin_entry(MORE, {"cursor": {"type": "string", "description": "From the notice at the end of a page."}})
_DESCRIPTION = "Get the next page of a result that was cut short."


class _Kept(msgspec.Struct):
    connector: str
    result: Json
    seen: list[Seen]  # on the last page: the reads that count once the agent has it


def _cursor() -> str:
    """Each page has a random one, so whoever asks for the last has been given all the others."""
    return secrets.token_hex(8)


def _packed(connector: str, label: str, pages: list[Page], seen: list[Seen]) -> tuple[dict[str, bytes], int]:
    """The pages as they are stored, and the tokens in them."""
    kept = {
        f"{page.cursor}/{label}": msgspec.json.encode(_Kept(connector, page.result, seen if page is pages[-1] else []))
        for page in reversed(pages)  # if they do not all fit, the last ones go
    }
    return kept, sum(tokens_in(page.result) for page in pages)


class Pager:
    def __init__(self, stash: ExpiringStore, stops: HaltGuard, limits: Limits) -> None:
        self._stash = stash
        self._stops = stops
        self._limits = limits
        self.tool = BuiltinTool(_ENTRY, self._more, lambda scopes: _DESCRIPTION)

    async def size(self, call: Call, result: Json, large: bool) -> Json:
        config, schema = call.backend.connector.config if call.backend else None, call.target.listed.get("outputSchema")
        sizes = Sizes((config and config.result_size) or self._limits.result_size, config.max_items if config else None)
        pages = (
            await run_in_thread(paginate, result, sizes, schema, _cursor)
            if large
            else paginate(result, sizes, schema, _cursor)
        )
        if pages is None:
            return result
        kept, saved = await run_in_thread(
            _packed, call.target.connector, call.agent.label, pages[1:], withhold_reads(call, result)
        )
        await self._stash.keep(call.token.id, kept, self._limits.page_lifetime, self._limits.stored_pages)
        call.saved = saved
        return pages[0].result

    async def _more(self, call: Call) -> Json:
        key = f"{call.arguments['cursor'].strip()[:64]}/{call.agent.label}"
        if not (found := (await self._stash.get(call.token.id, [key])).get(key)):
            raise Refusal(
                Code.VALIDATION_ERROR,
                "There is no such page for you: the cursor has expired, is mistyped, or was given to another agent.",
                "If the first call only read, repeat it, asking for less if you can. Do not repeat a call that wrote.",
            )
        kept = msgspec.json.decode(found, type=_Kept)
        if halted := self._stops.refusal(call.token.id, kept.connector):
            raise halted
        call.paged, call.saved = kept.seen, -tokens_in(kept.result)
        return kept.result
