"""The stages that stop a call outright: halts, and the traps that halt a token."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from swarmgate.audit.entry import AuditEntry
from swarmgate.audit.ledger import Ledger
from swarmgate.auth.scopes import Scopes
from swarmgate.auth.tokens import Token
from swarmgate.auth.vault import Vault
from swarmgate.config.connectors import GATEWAY
from swarmgate.config.policy import Traps
from swarmgate.guards.halts.store import ALL, Halt, Halts
from swarmgate.guards.handoff.refusals import CALL
from swarmgate.guards.traps.tripwire import Tripwire
from swarmgate.pipeline.call import TOOL_CALL, Call
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Code, Refusal
from swarmgate.protocol.trace import Trace

log = logging.getLogger(__name__)

_SPRUNG = {"decoy": "called a decoy tool", "canary": "sent a canary value", "secret": "sent a secret from the vault"}


class HaltGuard:
    def __init__(
        self, traps: Traps, halts: Halts, vault: Vault, ledger: Ledger, secure: Callable[[], Awaitable[list[str]]]
    ) -> None:
        self._secure = secure
        self._halts = halts
        self._vault = vault
        self._ledger = ledger
        self.configure(traps)

    def configure(self, traps: Traps) -> None:
        self._traps, self._made_from = traps, self._vault.values
        self._tripwire = Tripwire(traps.canaries, self._made_from if traps.secrets else ())

    def refusal(self, token_id: str, connector: str | None = None) -> Refusal | None:
        halt = self._halts.in_force and self._halts.find(token_id, connector)
        return _halted(halt) if halt else None

    def with_decoys(self, tools: list[Json], scopes: Scopes) -> list[Json]:
        """A decoy is listed like any tool that the token may use, and takes the place of one with its name."""
        decoys = [
            {"name": name, "description": description, "inputSchema": {"type": "object"}}
            for name, description in self._traps.decoys.items()
            if scopes.allows(name)
        ]
        return [tool for tool in tools if tool["name"] not in self._traps.decoys] + decoys if decoys else tools

    def trap(self, call: Call) -> str | None:
        """It comes before every other check, so that a call which would be refused anyway springs it too."""
        if self._traps.decoys and call.method == TOOL_CALL:
            name, arguments = call.params.get("name"), call.params.get("arguments")
            name = arguments.get("tool") if name == CALL and isinstance(arguments, dict) else name
            if isinstance(name, str) and name in self._traps.decoys:
                return "decoy"
        return self._tripped_by(call.params)

    def _tripped_by(self, sent: object) -> str | None:
        if self._made_from is not self._vault.values:
            self.configure(self._traps)
        return self._tripwire.tripped_by(sent)

    async def screen(self, token: Token, sent: object, trace: Trace | None = None) -> Refusal | None:
        """For what reaches a connector outside a call's own request: an answer, or the URI of a subscription."""
        if halted := self.refusal(token.id):
            return halted
        return await self._spring(token, trap, trace) if (trap := self._tripped_by(sent)) else None

    async def spring(self, call: Call, trap: str) -> Refusal:
        return await self._spring(call.token, trap, call.trace)

    async def _spring(self, token: Token, trap: str, trace: Trace | None) -> Refusal:
        return _halted(await asyncio.shield(self._suspend(token, trap, trace)))  # hanging up must not undo it

    async def _suspend(self, token: Token, trap: str, trace: Trace | None) -> Halt:
        log.error("ALERT: the token %s %s, and is halted. See: swarmgate halt --list", token.name, _SPRUNG[trap])
        fields = {"trap": trap, "token": token.id}
        fields |= {"call_id": trace.span_id, "trace_id": trace.trace_id} if trace else {}
        halt = self._halts.halt(f"token:{token.id}", f"It {_SPRUNG[trap]}.", "trap")
        for warning in await self._secure():
            log.warning("The halt of the token %s: %s", token.name, warning)
        await self._ledger.append(AuditEntry(GATEWAY, "trap", fields))
        return halt


def _halted(halt: Halt) -> Refusal:
    kind, _, name = halt.target.partition(":")
    what = {ALL: "All calls are", "token": "Your token is", "connector": f"The connector {name} is"}[kind]
    return Refusal(Code.HALTED, f"{what} halted.", "Do not retry. Stop, and tell a person; only they can resume it.")
