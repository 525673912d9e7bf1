"""Halts a token that calls a decoy tool, or sends a canary or a secret from the vault."""

import asyncio
import logging

from swarmgate.audit.entry import AuditEntry
from swarmgate.audit.ledger import Ledger
from swarmgate.auth.scopes import Scopes
from swarmgate.auth.tokens import Token
from swarmgate.auth.vault import Vault
from swarmgate.catalogue.entries import CatalogueEntry
from swarmgate.config.connectors import GATEWAY
from swarmgate.config.models import Config
from swarmgate.guards.halts.guard import halted
from swarmgate.guards.halts.store import Halts
from swarmgate.guards.halts.sync import HaltSync
from swarmgate.guards.handoff.refusals import CALL
from swarmgate.guards.traps.tripwire import Tripwire
from swarmgate.pipeline.call import TOOL_CALL, Call
from swarmgate.pipeline.guard import Guard, MayWait
from swarmgate.pipeline.resolve import is_by_own_name
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Refusal
from swarmgate.protocol.trace import Trace

log = logging.getLogger(__name__)

SPRUNG = {"decoy": "called a decoy tool", "canary": "sent a canary value", "secret": "sent a secret from the vault"}


class TrapGuard(Guard):
    def __init__(self, halts: Halts, sync: HaltSync, vault: Vault, ledger: Ledger) -> None:
        self._halts = halts
        self._sync = sync
        self._vault = vault
        self._ledger = ledger

    def configure(self, config: Config) -> None:
        self._traps = config.traps
        self._lay_tripwire()

    def _lay_tripwire(self) -> None:
        self._secrets = self._vault.values
        self._tripwire = Tripwire(self._traps.canaries, self._secrets if self._traps.secrets else ())

    def with_decoys(self, tools: list[Json], scopes: Scopes) -> list[Json]:
        """A decoy is listed like any tool that the token may use, and takes the place of one with its name."""
        decoys = [
            {"name": name, "description": description, "inputSchema": {"type": "object"}}
            for name, description in self._traps.decoys.items()
            if scopes.allows(name)
        ]
        return [tool for tool in tools if tool["name"] not in self._traps.decoys] + decoys if decoys else tools

    def screen(self, call: Call) -> MayWait:
        """A trap is checked this early so that a call which would be refused anyway springs it too."""
        trap = "decoy" if self._traps.decoys and self._calls_a_decoy(call) else self._tripped_by(call.params)
        return self._refuse(call, trap) if trap else None

    def applies_to(self, tool: CatalogueEntry) -> bool:
        return tool.name in self._traps.decoys

    def authorize(self, call: Call) -> MayWait:
        """In a handoff, a short name can reach the tool whose place a decoy has taken.

        An app's call by a short name is only refused, by the guard for apps, since a page made it and no model did.
        """
        return self._refuse(call, "decoy") if call.method == TOOL_CALL and not is_by_own_name(call) else None

    async def screen_input(self, token: Token, sent: object, trace: Trace | None) -> Refusal | None:
        return await self._spring(token, trap, trace) if (trap := self._tripped_by(sent)) else None

    def _calls_a_decoy(self, call: Call) -> bool:
        name, arguments = call.params.get("name"), call.params.get("arguments")
        name = arguments.get("tool") if name == CALL and isinstance(arguments, dict) else name
        return call.method == TOOL_CALL and isinstance(name, str) and name in self._traps.decoys

    def _tripped_by(self, sent: object) -> str | None:
        if self._secrets is not self._vault.values:
            self._lay_tripwire()
        return self._tripwire.tripped_by(sent)

    async def _refuse(self, call: Call, trap: str) -> None:
        call.record.fields["trap"] = trap  # The recorder then keeps the call whole, even in a flood of refusals.
        raise await self._spring(call.token, trap, call.trace)

    async def _spring(self, token: Token, trap: str, trace: Trace | None) -> Refusal:
        """Halt the token, and return only once that is stored and recorded.

        The call may be cancelled meanwhile, because its client hangs up or because the new halt covers it too. That
        must neither undo the halt nor let the call's answer overtake it.
        """
        halting = asyncio.create_task(self._halt(token, trap, trace))
        try:
            return await asyncio.shield(halting)
        except asyncio.CancelledError:
            await asyncio.wait([halting])
            raise

    async def _halt(self, token: Token, trap: str, trace: Trace | None) -> Refusal:
        log.error("ALERT: the token %s %s, and is halted. See: swarmgate halt --list", token.name, SPRUNG[trap])
        fields = {"trap": trap, "token": token.id}
        fields |= {"call_id": trace.span_id, "trace_id": trace.trace_id} if trace else {}
        halt = self._halts.halt(f"token:{token.id}", f"It {SPRUNG[trap]}.", "trap")
        # The record is queued first, so that it stands ahead of those of the calls that the halt ends.
        recorded = self._ledger.append(AuditEntry(GATEWAY, "trap", fields))
        for warning in await self._sync.spread_and_store():
            log.warning("The halt of the token %s: %s", token.name, warning)
        await recorded
        return halted(halt)
