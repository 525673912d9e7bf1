"""The stages that write a call's intent and its outcome to the ledger."""

import os

from msgspec import Raw

from swarmgate.audit.entry import CALL, INTENT, AuditBody, AuditEntry
from swarmgate.audit.ledger import AuditUnavailable, Ledger
from swarmgate.audit.signing import commitment
from swarmgate.catalogue.maskers import Maskers
from swarmgate.config.connectors import GATEWAY
from swarmgate.config.limits import Limits
from swarmgate.config.models import Config
from swarmgate.paging import tokens_for, tokens_in
from swarmgate.pipeline.call import Call
from swarmgate.pipeline.refusals import outcome_unknown
from swarmgate.pipeline.resolve import MAX_NAME, wanted
from swarmgate.protocol.jsonrpc import Json, RpcError, encode
from swarmgate.protocol.refusal import Code, Refusal

_NAME_LENGTH = 256
_LONG = 1024  # tokens, from which it pays to encode an answer once for both the record and the reply


class Recorder:
    def __init__(self, ledger: Ledger, maskers: Maskers, config: Config, limits: Limits) -> None:
        self._ledger = ledger
        self._maskers = maskers
        self._limits = limits
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._bodies, self._prices = config.audit.bodies, config.prices

    async def intent(self, call: Call) -> None:
        if call.target.verb != "query":
            entry = self._entry(call, INTENT)
            call.has_intent = True
            await self._append(call, entry)

    async def outcome(self, call: Call, answer: Json | RpcError) -> None:
        for request, reply in call.inputs:
            await self._append(call, self._input(call, request, reply))
        entry = self._entry(call, CALL)
        content = self._close(entry, call, answer.to_json() if isinstance(answer, RpcError) else answer)
        await self._append(call, entry)
        call.content_json = content

    def _close(self, entry: AuditEntry, call: Call, shown: Json) -> bytes | None:
        """Add the outcome to the entry. Returns the JSON of the answer's content, if that is long."""
        fields, read = entry.fields, tokens_in(shown) if "content" in shown else tokens_for(len(encode(shown)))
        content = encode(shown["content"]) if read > _LONG and shown.get("content") else None
        result = encode({**shown, "content": Raw(content)} if content else shown)
        fields["outcome"] = call.outcome
        if call.code:
            fields["code"] = call.code
        if call.cancelled:
            fields["cancelled"] = True
        fields |= {"sent": call.sent, "latency_ms": call.latency, "masked": call.masked}
        fields["sizes"]["result"] = len(result)
        fields["estimate"] = self._estimate(call, fields["sizes"]["arguments"], read)
        fields["commitments"]["result"] = commitment(call.salt, result)
        if self._bodies == "all" and entry.body and len(result) <= self._limits.recorded_body:
            if call.token.scopes.reveal:  # what one token may see is still kept out of the record
                masked = encode(self._maskers.get(call.connector).message(call.method, shown, {}))
                if masked != result:
                    result, fields["commitments"]["masked_result"] = masked, commitment(call.salt, masked)
            entry.body.result = result.decode()
        entry.closes_intent = call.has_intent
        return content

    def _estimate(self, call: Call, argument_bytes: int, read: int) -> Json:
        written = tokens_for(argument_bytes)
        cost = (written * self._prices.output + read * self._prices.input) / 1e6
        cost += call.target.rule.price if call.sent else 0
        estimate = {"argument_tokens": written, "result_tokens": read, "cost": round(cost, 9)}
        return estimate | {"saved_tokens": call.saved} if call.saved else estimate

    def _input(self, call: Call, request: Json, reply: Json | None) -> AuditEntry:
        """What the connector asked of the client is stored as the arguments, and the answer as the result."""
        masker, body = self._maskers.get(call.connector), AuditBody(os.urandom(16))
        commitments = {}
        for part, value, kept in (
            ("arguments", request, self._bodies != "none"),
            ("result", reply, self._bodies == "all"),
        ):
            commitments[part] = commitment(body.salt, data := encode(value))
            if kept and len(data) <= self._limits.recorded_body:
                masked = encode(masker.data(value, {}))
                setattr(body, part, masked.decode())
                if masked != data:
                    commitments[f"masked_{part}"] = commitment(body.salt, masked)
        fields = {"call_id": call.trace.span_id, "token": call.token.id, "trace_id": call.trace.trace_id}
        fields_of_input = {"method": request["method"], "answered": reply is not None, "commitments": commitments}
        return AuditEntry(call.target.connector, "input", {**fields, **fields_of_input}, body)

    def _entry(self, call: Call, event: str) -> AuditEntry:
        masker = self._maskers.get(call.connector)
        call.salt = call.salt or os.urandom(16)
        given = call.given or call.arguments
        arguments = encode(given)
        kind, name = wanted(call)
        if call.entry is None or kind == "resource":  # the caller's own text
            name = masker.text(name, {})[:_NAME_LENGTH] if isinstance(name, str) and len(name) <= MAX_NAME else None
        fields: Json = {
            "call_id": call.trace.span_id,
            "token": call.token.id,
            "agent": call.agent.label and masker.text(call.agent.label, {}),
            "method": call.method,
            "tool": name,
            "verb": call.entry.verb if call.entry else None,
            "trace_id": call.trace.trace_id,
            "parent_id": call.trace.parent_id,
            "sizes": {"arguments": len(arguments)},
            "commitments": {"arguments": commitment(call.salt, arguments)},
        }
        if call.handoff:
            fields["handoff"] = call.handoff.id
        if call.approval:
            fields["approval"] = call.approval
        body = AuditBody(call.salt)
        most = self._limits.recorded_body if call.sent or event == INTENT else self._limits.recorded_refusal
        if self._bodies != "none" and len(arguments) <= most:
            masked = encode(masker.data(given, {}))
            if masked != arguments:  # so that an edit of the stored body shows too
                fields["commitments"]["masked_arguments"] = commitment(call.salt, masked)
            body.arguments = masked.decode()
        return AuditEntry(call.connector or GATEWAY, event, fields, body)

    async def _append(self, call: Call, entry: AuditEntry) -> None:
        try:
            await self._ledger.append(entry)
        except AuditUnavailable:
            if call.may_have_written:
                raise outcome_unknown("The gateway could not record the answer, and so withholds it.") from None
            raise Refusal(
                Code.AUDIT_UNAVAILABLE,
                "The gateway cannot write its audit record, and answers no call without one. Nothing was changed.",
                "Try again later, and tell a person if it keeps failing.",
            ) from None
