"""The sizing stage, and `gateway__more`, which gives a caller the pages that were kept for it."""

import secrets

import msgspec

from swarmgate.config.limits import Limits
from swarmgate.gateway.call import Call
from swarmgate.gateway.own_tools import OwnTool, own_entry
from swarmgate.gateway.state import withhold_reads
from swarmgate.gateway.stops import Stops
from swarmgate.policy.sizing import MORE, Sizes, paginate, tokens_in
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Code, Refusal
from swarmgate.stores.live.stash import Stash
from swarmgate.stores.live.state import Seen

_ENTRY = own_entry(MORE, {"cursor": {"type": "string", "description": "From the notice at the end of a page."}})
_DESCRIPTION = "Get the next page of a result that was cut short."


class _Kept(msgspec.Struct):
    connector: str
    result: Json
    seen: list[Seen]  # on the last page: the reads that count once the agent has it


class Pages:
    def __init__(self, stash: Stash, stops: Stops, limits: Limits) -> None:
        self._stash = stash
        self._stops = stops
        self._limits = limits
        self.tool = OwnTool(_ENTRY, self._more, lambda scopes: _DESCRIPTION)

    async def size(self, call: Call, result: Json) -> Json:
        limits, config = self._limits, call.backend.connector.config if call.backend else None
        sizes = (
            Sizes(config.result_size or limits.result_size, config.max_items) if config else Sizes(limits.result_size)
        )
        # Each page has a random cursor, so whoever asks for the last has been given all the others.
        pages = paginate(result, sizes, call.target.listed.get("outputSchema"), lambda: secrets.token_hex(8))
        if pages is None:
            return result
        seen = withhold_reads(call, result)
        kept = {
            f"{page.cursor}/{call.agent.label}": msgspec.json.encode(
                _Kept(call.target.connector, page.result, seen if page is pages[-1] else [])
            )
            for page in reversed(pages[1:])  # if they do not all fit, the last ones go
        }
        await self._stash.keep(call.token.id, kept, limits.page_lifetime, limits.stored_pages)
        call.saved = sum(tokens_in(page.result) for page in pages[1:])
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
