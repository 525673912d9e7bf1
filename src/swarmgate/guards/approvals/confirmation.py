"""Asks the person at the client to confirm a call, by elicitation."""

import json
import re
from collections.abc import Sequence

from swarmgate.clock import Clock
from swarmgate.config.units import show_duration
from swarmgate.display import visible
from swarmgate.masking import Masker
from swarmgate.pipeline.call import Call
from swarmgate.protocol import eras
from swarmgate.protocol.jsonrpc import Json, RpcError, encode
from swarmgate.protocol.refusal import Code, Refusal

_METHOD = "elicitation/create"
_KEY = "swarmgate-confirm"
_HEADING = "Swarmgate asks whether your agent may make this call. It has not been sent."
# The form has a field so that a client which accepts empty forms by itself confirms nothing.
_FORM: Json = {
    "type": "object",
    "properties": {"confirm": {"type": "boolean", "title": "Make this call", "default": False}},
    "required": ["confirm"],
}
_LONGEST = 4000  # Arguments are never shown in part, so those of more bytes than this go to the queue.
_PADDING = re.compile(r" {17,}")


def can_confirm(call: Call, arguments: Json) -> bool:
    """Whether the token is trusted to reach a person, and its client can show them the whole call."""
    return (
        call.token.scopes.confirms_for(call.tool.scope_name, call.tool.verb)
        and not eras.missing_capabilities({_KEY: {"method": _METHOD}}, call.capabilities)
        and len(encode(arguments)) <= _LONGEST
    )


def question(name: str, arguments: Json, reasons: Sequence[str], masker: Masker) -> str:
    """Word the question. Short arguments come first, so that a long one cannot push them out of sight."""
    shown = masker.credentials_in_arguments(arguments)
    lines = sorted((json.dumps({key: value}, ensure_ascii=False)[1:-1] for key, value in shown.items()), key=len)
    parts = [_HEADING, _quoted([name])]
    if reasons:
        parts += ["Why you are asked:", _quoted(reasons)]
    if shown != arguments:
        parts.append("Part of the arguments looks like a secret and is hidden here. It would be sent too.")
    return "\n\n".join([*parts, "The agent wrote these arguments:", _quoted(lines)] if lines else parts)


def _quoted(texts: Sequence[str]) -> str:
    """Keep each text on one indented line, which a client that renders Markdown shows as code."""
    lines = (visible(text).replace("\n", r"\n").replace("\t", r"\t") for text in texts)
    return "\n".join("    " + _PADDING.sub(lambda found: rf"\[{len(found[0])} spaces]", line) for line in lines)


async def confirm(call: Call, message: str, clock: Clock, timeout: float) -> bool:
    """Whether the person confirmed the call. It is False if the client gave no decision, and a no raises `Refusal`."""
    record = call.record
    # The call's own record has the arguments, fully masked, so the record of the question leaves them out.
    recorded = {"method": _METHOD, "params": {"message": _HEADING, "requestedSchema": _FORM}}
    request = {"method": _METHOD, "params": {"message": message, "requestedSchema": _FORM}}
    with call.waiting():
        record.inputs.append((recorded, None))
        record.fields["confirmation"] = "unanswered"
        try:
            async with clock.timeout(timeout):
                answer = (await call.client.ask({_KEY: request})).get(_KEY)
        except RpcError:
            return False
        except TimeoutError:
            raise Refusal(
                Code.TIMEOUT,
                f"Nobody confirmed this call within {show_duration(timeout)} (limits.input_wait).",
                "Nothing was changed. Call again once the person is there to answer.",
            ) from None
    if not isinstance(answer, dict):
        return False
    record.inputs[-1] = recorded, answer
    action, content = answer.get("action"), answer.get("content")
    ticked = content.get("confirm") if action == "accept" and isinstance(content, dict) else None
    if action == "decline" or ticked is False:
        record.fields["confirmation"] = "declined"
        raise Refusal(
            Code.FORBIDDEN,
            "The person at the client did not confirm this call.",
            "Nothing was changed. Do not retry it, and do not look for another way to the same effect.",
        )
    if ticked is True:
        record.fields["confirmation"] = "confirmed"
    return ticked is True
