"""What a manifest makes of a JSON reply: masking, `extract`, `rename` and its limits. No I/O."""

from typing import Any

from swarmgate.config.manifest import ManifestResponse, Settings
from swarmgate.config.policy import Mask
from swarmgate.connectors.base import ReplyTooLarge
from swarmgate.connectors.rest.results import RestAnswer
from swarmgate.masking import Masker
from swarmgate.protocol.jsonrpc import RpcError, decode, encode

_NOT_JSON = "The API's reply is not JSON, so nothing could be extracted from it."


def _at(value: Any, path: str) -> Any:
    for step in filter(None, path.strip().split(".")):
        if isinstance(value, list):
            value = value[int(step)] if step.isdecimal() and int(step) < len(value) else None
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def _extracted(value: Any, entry: str) -> Any:
    path, projects, listed = entry.partition("[].{")
    found = _at(value, path)
    if not projects or not isinstance(found, list):
        return None if projects else found
    fields = [each.strip() for each in listed.removesuffix("}").split(",") if each.strip()]
    return [{field: _at(item, field) for field in fields} for item in found]


def _key_for(entry: str) -> str:
    return entry.partition("[]")[0].replace(".", "_") or "items"


def _renamed(value: Any, names: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [_renamed(item, names) for item in value]
    return {names.get(key, key): item for key, item in value.items()} if isinstance(value, dict) else value


def _cut(value: Any, most: int, notices: list[str], name: str = "the list") -> Any:
    if isinstance(value, dict):
        return {key: _cut(item, most, notices, key) for key, item in value.items()}
    if isinstance(value, list) and len(value) > most:
        notices.append(f"Only the first {most} of {len(value)} items in {name} are shown. Narrow the request.")
        return value[:most]
    return value


class Shaper:
    """Raises ValueError if a pattern of `dlp` is not a key or a path."""

    def __init__(self, settings: Settings, depth: int) -> None:
        dlp, finops = settings.dlp, settings.finops if settings.finops and settings.finops.enabled else None
        self._masker = Masker(Mask(keys=dlp.patterns), frozenset()) if dlp and dlp.enabled else None
        self._items = finops.max_array_items if finops else None
        self._bytes = finops.max_payload_bytes if finops else None
        self._depth = depth

    def masked(self, text: str) -> str:
        return self._masker.text(text, {}) if self._masker else text

    def shape(self, answer: RestAnswer, response: ManifestResponse) -> tuple[str | None, list[str]]:
        """The text for the agent, and notices about it. None if the reply goes on as it is."""
        if answer.text:
            return self._shape(answer.text, response)
        if answer.text is None and response.extract:
            return "", [_NOT_JSON]
        self._check_size(answer.reply.body)
        return None, []

    def _check_size(self, body: bytes) -> None:
        if self._bytes and len(body) > self._bytes:
            raise ReplyTooLarge(f"got a reply larger than {self._bytes} bytes (its manifest's max_payload_bytes)")

    def _shape(self, text: str, response: ManifestResponse) -> tuple[str, list[str]]:
        """It is masked before keys are renamed or dropped, and after."""
        text, notices = self.masked(text), list[str]()
        most = min(filter(None, (response.max_items, self._items)), default=None)
        if response.extract or response.rename or most:
            try:
                value = decode(text.encode(), self._depth)
            except RpcError:
                if response.extract:  # it would hold whatever `extract` is there to leave out
                    return "", [_NOT_JSON]
            else:
                text = self.masked(encode(_reshaped(value, response, most, notices)).decode())
        self._check_size(text.encode())
        return text, notices


def _reshaped(value: Any, response: ManifestResponse, most: int | None, notices: list[str]) -> Any:
    if len(response.extract) == 1:
        value = _extracted(value, response.extract[0])
    elif response.extract:
        value = {_key_for(entry): _extracted(value, entry) for entry in response.extract}
    value = _renamed(value, response.rename)
    return _cut(value, most, notices) if most else value
