"""One set of masking rules, applied to text, JSON and MCP messages."""

from collections.abc import Collection
from functools import partial
from typing import Any

from swarmgate.config.policy import Mask
from swarmgate.masking import messages
from swarmgate.masking.encoded import holds_encoded_text, mask_encoded
from swarmgate.masking.judge import Judge
from swarmgate.masking.markers import Tally
from swarmgate.masking.scanner import Scanner
from swarmgate.masking.shapes import ALWAYS, SHAPES, pattern_shapes
from swarmgate.masking.syntax import dumps, loads
from swarmgate.masking.vaulted import Vaulted
from swarmgate.masking.weak import NO_WORDS, WeakWords
from swarmgate.protocol.jsonrpc import Json

_OFF = Mask(mode="off")


class Masker:
    """Applies one connector's rules, for one token.

    No method changes its argument. Each returns the same object if there is nothing to hide.
    """

    def __init__(
        self, rules: Mask, secrets: Collection[str] = (), reveal: Collection[str] = (), weak_words: WeakWords = NO_WORDS
    ) -> None:
        self.weak_words = weak_words  # These are the connector's own weak secrets, for its errors and logs.
        vaulted = Vaulted(secrets)
        is_weak = vaulted.holds_weak if vaulted.weak else None
        shapes = [*ALWAYS, *(shape for shape in SHAPES if shape.kind not in reveal and rules.mode != "off")]
        credentials = [shape for shape in shapes if shape.is_credential]
        self._credentials = Scanner(vaulted, credentials, Judge(_OFF, (), is_weak) if is_weak else None)
        self._all = self._credentials
        judge = Judge(rules, reveal, is_weak)
        if rules.mode != "off":
            added = [shape for shape in pattern_shapes(rules.patterns) if shape.kind not in reveal]
            self._all = Scanner(vaulted, [*(shapes if rules.mode == "all" else credentials), *added], judge)

    def text(self, text: str, tally: Tally) -> str:
        return self._all.mask(text, tally)

    def credentials(self, text: str, tally: Tally) -> str:
        """Hide only vault secrets and the credentials that are known by their shape."""
        return self._credentials.mask(text, tally)

    def data(self, value: Any, tally: Tally) -> Any:
        """Mask any JSON value, such as a call's arguments."""
        return _as_text(self._all, value, tally)

    def encoded_data(self, value: Any, text: str) -> str:
        """The masked JSON of a call's arguments, given their own. Files in base64 and `data:` URIs are masked too."""
        masked = self._all.mask_without_readers(text, value) if type(value) is dict else None
        return masked or dumps(self.data(self._with_files_masked(value) if holds_encoded_text(text) else value, {}))

    def arguments(self, value: Any) -> Any:
        """Mask a call's arguments, and what the files in them encode."""
        return loads(self.encoded_data(value, dumps(value)))

    def credentials_in_arguments(self, arguments: Json) -> Json:
        """Hide only the credentials, in encoded files too, for a person who must see the rest to decide on a call."""
        hide = partial(self.credentials, tally={})
        has_files = holds_encoded_text(dumps(arguments))
        return self.definition(mask_encoded(arguments, hide, hide) if has_files else arguments, {})

    def _with_files_masked(self, value: Any) -> Any:
        return mask_encoded(value, partial(self.text, tally={}), partial(self.credentials, tally={}))

    def message(self, method: str, body: Json, tally: Tally) -> Json:
        """Mask the result of the request `method`, or the params of the notification or input request `method`."""
        masked: Json = messages.BY_METHOD.get(method, messages.other)(self, body, tally)
        return masked

    def definition(self, entry: Json, tally: Tally) -> Json:
        """Mask a tool, prompt or template in a listing, as `credentials` masks a text."""
        masked: Json = _as_text(self._credentials, entry, tally)
        return masked


def _as_text(scanner: Scanner, value: Any, tally: Tally) -> Any:
    """Data is masked as its JSON text: that is faster than walking it, and the two cannot disagree."""
    if isinstance(value, str):
        return scanner.mask(value, tally)
    text = dumps([value])
    masked = scanner.mask(text, tally)
    return value if masked is text else loads(masked)[0]
