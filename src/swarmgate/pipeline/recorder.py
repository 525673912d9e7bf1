"""Writes a call's intent and its outcome to the audit ledger."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache, partial

from msgspec import Raw

from swarmgate.audit.entry import CALL, INTENT, AuditBody, AuditEntry, Encoded, encoded
from swarmgate.audit.error_text import error_of, shortened, without_masked_arguments
from swarmgate.audit.fingerprints import Fingerprints
from swarmgate.audit.ledger import AuditUnavailable, Ledger
from swarmgate.audit.refusal_counts import RefusalCounts, RefusalKind
from swarmgate.audit.signing import commitment, salts
from swarmgate.catalogue.maskers import Maskers
from swarmgate.config.limits import Limits
from swarmgate.config.models import Config
from swarmgate.masking import Masker
from swarmgate.masking.long_texts import READ_ON_THE_LOOP
from swarmgate.paging import size_of, tokens_for
from swarmgate.pipeline.call import TOOL_CALL, UNRESOLVED, Call
from swarmgate.pipeline.refusals import outcome_unknown
from swarmgate.pipeline.resolve import MAX_NAME, requested_entry
from swarmgate.protocol.jsonrpc import Json, RpcError, encode
from swarmgate.protocol.refusal import Code, Outcome, Refusal
from swarmgate.threads import run_in_thread

_NAME_LENGTH = 256
_KNOWN_CLIENTS = 1024
_LONG = 1024  # From this many tokens, it pays to encode an answer once for both the record and the reply.


class _LongArguments(Exception):
    """Masking these arguments could hold up the event loop, so it must first be done in a thread.

    Their length shows only while the ledger makes its batch of entries, which cannot wait. Measuring them beforehand
    would slow every call.
    """


class Recorder:
    def __init__(self, ledger: Ledger, counts: RefusalCounts, maskers: Maskers, limits: Limits, key: bytes) -> None:
        self.fingerprints = Fingerprints(key)
        self._ledger = ledger
        self.counts = counts
        self._maskers = maskers
        self._limits = limits
        self._salts = salts()
        self._client_fields = lru_cache(_KNOWN_CLIENTS)(self._describe_client)
        self._default_masker: Masker | None = None

    def configure(self, config: Config) -> None:
        self._bodies, self._prices = config.audit.bodies, config.prices

    def withhold_bodies(self, running: Iterable[Call], token_ids: Collection[str], trace_id: str | None) -> None:
        """Have the running calls that an erasure covers store no more bodies."""
        self._ledger.withhold_bodies(
            call.trace.span_id for call in running if call.token.id in token_ids or call.trace.trace_id == trace_id
        )

    async def intent(self, call: Call) -> None:
        """Make a record durable before a call that can change things is sent."""
        try:
            entry = self._entry(call, INTENT)
        except _LongArguments:
            await self._mask_in_thread(call)
            entry = self._entry(call, INTENT)
        call.record.has_intent = True
        try:
            await self._ledger.append(entry)
        except AuditUnavailable:
            raise _unrecorded(call) from None

    async def outcome(self, call: Call, answer: Json | RpcError) -> None:
        """Record the call and its answer, after any questions that its client was asked."""
        try:
            if not call.delivery and _is_plain_refusal(call, answer):
                return await self._refusal(call, answer)
            for request, reply in call.record.inputs:
                await self._ledger.append(self._input(call, request, reply))
            try:
                await self._ledger.append_later(partial(self._outcome_entry, call, answer))
            except _LongArguments:
                await self._mask_in_thread(call)
                await self._ledger.append_later(partial(self._outcome_entry, call, answer))
        except AuditUnavailable:
            raise _unrecorded(call) from None

    async def _mask_in_thread(self, call: Call) -> None:
        given, masker = call.restored.given if call.restored else call.arguments, self._maskers.get(call.tool.connector)
        call.record.masked_arguments = await run_in_thread(masker.encoded_data, given, encode(given).decode())

    async def _refusal(self, call: Call, answer: Json | RpcError) -> None:
        """Record a refusal whole while its token is within its rate, and otherwise count it."""
        tool, token, label, record = call.tool, call.token.id, call.agent.label, call.record
        if self.counts.has_room(token):
            ready = self._outcome_entry(call, answer)  # It is made now, so that the next refusal sees what it cost.
            self.counts.charge(token, ready)
            return await self._ledger.append_later(lambda: ready)
        is_known = tool is not UNRESOLVED  # Neither an unknown name nor a URI is kept, since the caller chooses them.
        kind = RefusalKind(
            record.outcome,
            record.code,
            tool.connector,
            call.method,
            tool.name if is_known and requested_entry(call)[0] != "resource" else None,
            tool.verb if is_known else None,
            label and self.fingerprints.label(token, label, self._maskers.get(tool.connector).text(label, {})),
        )
        shown = answer.to_json() if isinstance(answer, RpcError) else answer
        written = tokens_for(len(encode(call.restored.given if call.restored else call.arguments)))
        read = tokens_for(size_of(shown) if "content" in shown else len(encode(shown)))
        if call.script:
            written = read = 0
        cost = (written * self._prices.output + read * self._prices.input) / 1e6
        estimate = {"argument_tokens": written, "result_tokens": read, "cost": cost}
        return self.counts.add(token, kind, call.trace.trace_id, estimate, record.masked)

    async def bare_outcome(self, call: Call) -> None:
        """Record a call when masking itself has failed. The record holds no text from the caller or from the reply."""
        known = call.tool is not UNRESOLVED
        fields: Json = {
            "call_id": call.trace.span_id,
            "token": call.token.id,
            "agent": "",
            "method": call.method,
            "tool": call.tool.name if known and call.method == TOOL_CALL else None,
            "verb": call.tool.verb if known else None,
            "trace_id": call.trace.trace_id,
            "outcome": Outcome.GATEWAY,
            "code": Code.INTERNAL_ERROR,
            "sent": call.sent,
            "latency_ms": call.record.latency,
        }
        with suppress(AuditUnavailable):
            await self._ledger.append(
                AuditEntry(call.tool.connector, CALL, fields, closes_intent=call.record.has_intent)
            )

    def _outcome_entry(self, call: Call, answer: Json | RpcError) -> Encoded:
        entry, shown = self._entry(call, CALL), answer.to_json() if isinstance(answer, RpcError) else answer
        fields, record, sent = entry.fields, call.record, bool(call.delivery)
        if call.script:  # No model wrote an inner call's arguments or reads its result.
            argument_tokens = result_tokens = 0
        else:
            result_tokens = tokens_for(size_of(shown) if "content" in shown else len(encode(shown)))
            argument_tokens = tokens_for(fields["sizes"]["arguments"])
        content = encode(shown["content"]) if result_tokens > _LONG and shown.get("content") else None
        result = encode({**shown, "content": Raw(content)} if content else shown)
        fields["outcome"] = record.outcome
        if record.code:
            fields["code"] = record.code
        if call.cancelled:
            fields["cancelled"] = True
        cost = (argument_tokens * self._prices.output + result_tokens * self._prices.input) / 1e6 + (
            call.tool.rule.price if sent else 0
        )
        estimate = {"argument_tokens": argument_tokens, "result_tokens": result_tokens, "cost": round(cost, 9)}
        if record.saved:
            estimate["saved_tokens"] = record.saved
        fields["sent"], fields["latency_ms"] = sent, record.latency
        fields["masked"], fields["estimate"] = record.masked, estimate
        fields["sizes"]["result"] = len(result)
        fields["commitments"]["result"] = commitment(record.salt, result)
        if self._bodies == "all" and entry.body and len(result) <= self._limits.recorded_body:
            if call.token.scopes.reveals_any:  # What one token may see is still kept out of the record.
                masked = encode(self._maskers.get(call.tool.connector).message(call.method, shown, {}))
                if masked != result:
                    result, fields["commitments"]["masked_result"] = masked, commitment(record.salt, masked)
            entry.body.result = result.decode()
        elif record.code or not call.succeeded:
            self._keep_error(call, shown, entry)
        entry.closes_intent, record.content_json = record.has_intent, content
        return encoded(entry)

    def _keep_error(self, call: Call, answer: Json, entry: AuditEntry) -> None:
        """Store why a call failed, in place of the result that is not stored."""
        if self._bodies == "none" or not entry.body or not (text := call.record.reason or error_of(answer)):
            return
        masker = self._maskers.get(call.tool.connector)
        if call.record.reason or call.token.scopes.reveals_any:  # Any other text is masked already.
            text = masker.text(text, {})
        stored = encode(shortened(without_masked_arguments(text, call.arguments, masker)))
        entry.body.result = stored.decode()
        entry.fields["commitments"]["masked_result"] = commitment(call.record.salt, stored)

    def _input(self, call: Call, request: Json, reply: Json | None) -> AuditEntry:
        """What the connector asked of the client is stored as the arguments, and the answer as the result."""
        masker, body = self._maskers.get(call.tool.connector), AuditBody(next(self._salts))
        commitments = {}
        for part, value, kept in (
            ("arguments", request, self._bodies != "none"),
            ("result", reply, self._bodies == "all"),
        ):
            commitments[part] = commitment(body.salt, data := encode(value))
            if kept and len(data) <= self._limits.recorded_body:
                masked = encode(masker.arguments(value))
                setattr(body, part, masked.decode())
                if masked != data:
                    commitments[f"masked_{part}"] = commitment(body.salt, masked)
        fields = {"call_id": call.trace.span_id, "token": call.token.id, "trace_id": call.trace.trace_id}
        fields_of_input = {"method": request["method"], "answered": reply is not None, "commitments": commitments}
        return AuditEntry(call.tool.connector, "input", {**fields, **fields_of_input}, body)

    def _describe_client(self, masker: Masker, client_id: str, claimed: str) -> Json:
        """The fields that say which client made a call. They are masked once, and kept by `_client_fields`."""
        if (default := self._maskers.get(None)) is not self._default_masker:
            self._client_fields.cache_clear()  # The maskers were renewed, and the cache must not keep the old alive.
            self._default_masker = default
        given = {"client_id": client_id, "claimed_client": claimed}
        return {name: masker.text(text, {}) for name, text in given.items() if text}

    def _entry(self, call: Call, event: str) -> AuditEntry:
        tool, trace, record = call.tool, call.trace, call.record
        masker = self._maskers.get(tool.connector)
        given = call.restored.given if call.restored else call.arguments
        arguments, token, label = encode(given), call.token.id, call.agent.label
        salt = record.salt = record.salt or self.fingerprints.salt(token, arguments, next(self._salts))
        commitments = {"arguments": commitment(salt, arguments)}
        fields: Json = {
            "call_id": trace.span_id,
            "token": token,
            "agent": label and self.fingerprints.label(token, label, masker.text(label, {})),
            "method": call.method,
            "tool": tool.name if call.method == TOOL_CALL and tool is not UNRESOLVED else _name_given(call, masker),
            "verb": None if tool is UNRESOLVED else tool.verb,
            "trace_id": trace.trace_id,
            "parent_id": trace.parent_id,
            "sizes": {"arguments": len(arguments)},
            "commitments": commitments,
            **self._client_fields(masker, call.token.client_id, call.client_name),
            **record.fields,
        }
        body = AuditBody(salt)
        most = self._limits.recorded_body if call.delivery or event == INTENT else self._limits.recorded_refusal
        if self._bodies != "none" and len(arguments) <= most:
            text = arguments.decode()
            if len(text) > READ_ON_THE_LOOP and not record.masked_arguments and (call.delivery or event == INTENT):
                raise _LongArguments
            body.arguments = record.masked_arguments or masker.encoded_data(given, text)
            if body.arguments != text:  # An edit of the stored body must show too.
                commitments["masked_arguments"] = commitment(salt, body.arguments.encode())
        return AuditEntry(tool.connector, event, fields, body)


def _is_plain_refusal(call: Call, answer: Json | RpcError) -> bool:
    """Whether a call that was never sent was refused, and left nothing else in the record that its outcome explains."""
    record = call.record
    is_refused = record.code is not None or isinstance(answer, RpcError)
    return is_refused and not (record.has_intent or record.inputs or "trap" in record.fields)


def _name_given(call: Call, masker: Masker) -> str | None:
    """The name or URI that a call asked for. A URI or an unknown name is the caller's own text, so it is masked."""
    kind, name = requested_entry(call)
    if kind == "prompt" and call.tool is not UNRESOLVED:
        return call.tool.name
    return masker.text(name, {})[:_NAME_LENGTH] if isinstance(name, str) and len(name) <= MAX_NAME else None


def _unrecorded(call: Call) -> Refusal:
    if call.may_have_written:
        return outcome_unknown("The gateway could not record the answer, and so withholds it.")
    return Refusal(
        Code.AUDIT_UNAVAILABLE,
        "The gateway cannot write its audit record, and answers no call without one. Nothing was changed.",
        "Try again later, and tell a person if it keeps failing.",
    )
