"""Turns an HTTP reply into what an agent reads. It does no I/O."""

import re
from base64 import b64encode
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from email.message import Message as Headers
from http.client import responses
from urllib.parse import unquote_plus

from swarmgate.auth.credentials import as_echoed
from swarmgate.connectors.base import Request
from swarmgate.connectors.output import cut
from swarmgate.display import escape_raw_bytes
from swarmgate.egress import Reply, codec_of
from swarmgate.masking.weak import WeakWords
from swarmgate.protocol.jsonrpc import INTERNAL_ERROR, RESOURCE_NOT_FOUND, Json, RpcError
from swarmgate.protocol.refusal import envelope, text_block

# At most this many characters of an error page are shown. JSON is left whole, so that it stays valid.
_MAX_ERROR_TEXT = 4000
# These headers of a reply say where the rest of a list is, where a new thing is, or what a next call needs.
_RELAYED = re.compile(
    r"link|location|etag|retry-after|content-range|(x-)?(wp-|pagination-)?total(-?(count|pages|results|items))?"
    r"|x-(next|prev)-page|x-(pagination-)?page-count"
)
_QUERY_FIELD = re.compile(r"(?<=[?&])([^=&?<>\s]+)=[^&#<>\s]*")
_HIDDEN = "[REDACTED:secret]"
_NO_ACCESS = "Do not retry. Tell a person that the connector's credentials are missing, expired or too narrow."
_RECOVERY = {
    401: _NO_ACCESS,
    403: _NO_ACCESS,
    404: "Check the identifiers, with a tool that lists or searches if there is one.",
    408: "Try again.",
    409: "Read the current state, then decide again.",
    412: "Read the current state, then decide again.",
    429: "Wait, then try again.",
}


def _relayed(reply: Reply, private_fields: Collection[str]) -> dict[str, str]:
    """Return the headers that an agent is shown. A link often repeats the request's query, with its credentials."""

    def shown(field: re.Match[str]) -> str:
        return f"{field[1]}={_HIDDEN}" if unquote_plus(field[1]) in private_fields else field[0]

    found: dict[str, list[str]] = {}
    for name, value in reply.headers:
        if _RELAYED.fullmatch(name):
            found.setdefault(name, []).append(_QUERY_FIELD.sub(shown, escape_raw_bytes(value)))
    return {name: ", ".join(values) for name, values in found.items()}


@dataclass(frozen=True)
class RestAnswer:
    """A reply with its text decoded, and with the request's credentials hidden in that text."""

    reply: Reply
    media_type: str
    text: str | None  # It is None if the body is not text.
    headers: dict[str, str]  # These are the ones that an agent is shown.

    @classmethod
    def of(cls, reply: Reply, credentials: Iterable[str], private_fields: Collection[str] = ()) -> "RestAnswer":
        headers = Headers()
        headers["content-type"] = content_type = reply.header("content-type") or ""
        media_type = headers.get_content_type()
        textual = headers.get_content_maintype() == "text" or media_type.endswith(("json", "xml"))
        try:
            text = reply.body.decode(codec_of(content_type), "replace" if textual else "strict").removeprefix("\ufeff")
        except (UnicodeError, LookupError):
            text = None
        shown = _relayed(reply, private_fields)
        echoes = as_echoed(credentials)
        weak = WeakWords(echoes)
        for credential in sorted(echoes - weak.words, key=len, reverse=True):
            text = text and text.replace(credential, _HIDDEN)
            shown = {name: value.replace(credential, _HIDDEN) for name, value in shown.items()}
        return cls(reply, media_type, weak.hide(text, {}) if reply.status >= 400 else text, shown)

    @property
    def succeeded(self) -> bool:
        """Whether the request succeeded. A write's redirect is not followed, and 303 says that the write is done."""
        return self.reply.status < 300 or self.reply.status in (303, 304)

    @property
    def status(self) -> str:
        return f"HTTP {self.reply.status} {responses.get(self.reply.status, '')}".strip()

    @property
    def retry_after(self) -> float | None:
        seconds = self.reply.header("retry-after") or ""
        return float(seconds) if seconds.isdecimal() and len(seconds) < 9 else None

    def contents(self, uri: str) -> Json:
        body = {"blob": b64encode(self.reply.body).decode()} if self.text is None else {"text": self.text}
        return {"uri": uri, "mimeType": self.media_type, **body}

    def header_blocks(self, but: str = "") -> list[Json]:
        """Return the relayed headers, if there are any, as a block of text, which is masked as all text is."""
        lines = [f"{name}: {value}" for name, value in self.headers.items() if name != but]
        return [text_block("\n".join(["Response headers:", *lines]))] if lines else []

    def result(self) -> Json:
        if not self.reply.body:
            status = f"{self.status}, at {location}" if (location := self.headers.get("location")) else self.status
            return {"content": [text_block(status), *self.header_blocks(but="location")]}
        return {"content": [self._body_block(), *self.header_blocks()]}

    def _body_block(self) -> Json:
        if self.text is not None:
            return text_block(self.text)
        contents = self.contents("attachment:reply")
        if (kind := self.media_type.partition("/")[0]) in ("image", "audio"):
            return {"type": kind, "data": contents["blob"], "mimeType": self.media_type}
        return {"type": "resource", "resource": contents}

    async def failure(self, request: Request) -> Json:
        """Return the tool result for an HTTP error. The API's text gets a block of its own, so that JSON stays JSON."""
        message, words = f"The API answered {self.status}.", (self.text or "").strip()
        if len(words) > _MAX_ERROR_TEXT and not words.startswith(("{", "[")):
            words = cut(await request.caller.mask_error(words), _MAX_ERROR_TEXT)
        recovery = self._recovery(request.is_query)
        text = envelope(f"HTTP_{self.reply.status}", message, recovery, retry_after=self.retry_after)
        headers = self.header_blocks(but="" if self.retry_after is None else "retry-after")
        return {"content": [*(text_block(each) for each in (text, words) if each), *headers], "isError": True}

    def error(self) -> RpcError:
        """Return the JSON-RPC error for a failed read of a resource, whose result cannot carry an error."""
        code = RESOURCE_NOT_FOUND if self.reply.status == 404 else INTERNAL_ERROR
        return RpcError(code, f"The API answered {self.status}. {self._recovery(True)}")

    def _recovery(self, is_query: bool) -> str:
        status = self.reply.status
        if status < 400:
            return "The redirect could not be followed. Do not retry. Tell a person."
        if status < 500:
            return _RECOVERY.get(status, "Correct the arguments by what the API says, then call again.")
        if is_query:
            return "Nothing was changed. Try once more later, then tell a person."
        return "It may have taken effect. Read the current state before you repeat it."
