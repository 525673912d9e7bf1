"""Applies a manifest's masking, `extract`, `rename` and limits to a JSON reply. It does no I/O."""

from functools import partial
from typing import Any

from swarmgate.config.manifest import ManifestResponse, ManifestSettings
from swarmgate.config.policy import Mask
from swarmgate.connectors.base import MaskAndReshape, ReplyTooLarge
from swarmgate.connectors.rest.results import RestAnswer
from swarmgate.masking import Masker
from swarmgate.masking.markers import MARKER
from swarmgate.protocol.jsonrpc import RpcError, decode, encode

_NOT_JSON = "The API's reply is not JSON, so nothing could be extracted from it."


def _is_marker(value: Any) -> bool:
    return isinstance(value, str) and MARKER.fullmatch(value) is not None


def _value_at(value: Any, path: str) -> Any:
    """A part of a list or an object that was masked whole is its marker, since null would say that it is absent."""
    for step in filter(None, path.strip().split(".")):
        if isinstance(value, list):
            value = value[int(step)] if step.isdecimal() and int(step) < len(value) else None
        elif not _is_marker(value):
            value = value.get(step) if isinstance(value, dict) else None
    return value


def _extracted(value: Any, entry: str) -> Any:
    path, projects, listed = entry.partition("[].{")
    found = _value_at(value, path)
    if not projects or not isinstance(found, list):
        return None if projects and not _is_marker(found) else found
    fields = [each.strip() for each in listed.removesuffix("}").split(",") if each.strip()]
    return [{field: _value_at(item, field) for field in fields} for item in found]


def _key_for(entry: str) -> str:
    return entry.partition("[]")[0].replace(".", "_") or "items"


def _renamed(value: Any, names: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [_renamed(item, names) for item in value]
    return {names.get(key, key): item for key, item in value.items()} if isinstance(value, dict) else value


def _truncated(value: Any, max_items: int, notices: list[str], name: str = "the list") -> Any:
    if isinstance(value, dict):
        return {key: _truncated(item, max_items, notices, key) for key, item in value.items()}
    if isinstance(value, list) and len(value) > max_items:
        notices.append(f"Only the first {max_items} of {len(value)} items in {name} are shown. Narrow the request.")
        return value[:max_items]
    return value


class Shaper:
    """Shapes the replies of one manifest. Making one raises ValueError if a `dlp` pattern is no key or path."""

    def __init__(self, settings: ManifestSettings, depth: int) -> None:
        dlp, finops = settings.dlp, settings.finops if settings.finops and settings.finops.enabled else None
        self._masker = Masker(Mask(keys=dlp.patterns), frozenset()) if dlp and dlp.enabled else None
        self._max_items = finops.max_array_items if finops else None
        self._max_bytes = finops.max_payload_bytes if finops else None
        self._depth = depth

    def masked(self, text: str) -> str:
        return self._masker.text(text, {}) if self._masker else text

    async def shape(
        self, answer: RestAnswer, response: ManifestResponse, mask_and_reshape: MaskAndReshape
    ) -> tuple[str | None, list[str]]:
        """Return the text for the agent and notices about it. The text is None if the reply is passed on unchanged."""
        if answer.text:
            return await self._shape(answer.text, response, mask_and_reshape)
        if answer.text is None and response.extract:
            return "", [_NOT_JSON]
        self._check_size(answer.reply.body)
        return None, []

    def _check_size(self, body: bytes) -> None:
        if self._max_bytes and len(body) > self._max_bytes:
            raise ReplyTooLarge(f"got a reply larger than {self._max_bytes} bytes (its manifest's max_payload_bytes)")

    async def _shape(
        self, text: str, response: ManifestResponse, mask_and_reshape: MaskAndReshape
    ) -> tuple[str, list[str]]:
        """Shape a reply's text. It is masked both before and after its keys are renamed or dropped."""
        text, notices = self.masked(text), list[str]()
        max_items = min(filter(None, (response.max_items, self._max_items)), default=None)
        if response.extract or response.rename or max_items:
            try:
                value = decode(text.encode(), self._depth)
            except RpcError:
                # The whole text is withheld, since it would hold whatever `extract` is meant to leave out.
                if response.extract:
                    return "", [_NOT_JSON]
            else:
                reshape = partial(_reshaped, response=response, max_items=max_items, notices=notices)
                loses_keys = response.extract or response.rename
                value = await mask_and_reshape(value, reshape) if loses_keys else reshape(value)
                text = self.masked(encode(value).decode())
        self._check_size(text.encode())
        return text, notices


def _reshaped(value: Any, response: ManifestResponse, max_items: int | None, notices: list[str]) -> Any:
    if len(response.extract) == 1:
        value = _extracted(value, response.extract[0])
    elif response.extract:
        value = {_key_for(entry): _extracted(value, entry) for entry in response.extract}
    value = _renamed(value, response.rename)
    return _truncated(value, max_items, notices) if max_items else value
