"""The stages that let an agent use a value that it may not see: a marker gets a reference, and later its value back."""

from base64 import b32encode
from functools import partial

from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from swarmgate.access.master_key import MasterKey
from swarmgate.config.limits import Limits
from swarmgate.config.models import Config
from swarmgate.gateway.call import Call
from swarmgate.gateway.maskers import Maskers
from swarmgate.gateway.stages.aside import aside
from swarmgate.masking.markers import Referring
from swarmgate.masking.references import Concealing, replaced
from swarmgate.protocol.jsonrpc import Json
from swarmgate.protocol.refusal import Code, Refusal
from swarmgate.stores.live.stash import Stash

_PER_CALL = 1000  # references restored; each is then looked for in the whole reply
_LONGEST = 100_000  # bytes that they stand for


class References:
    def __init__(self, config: Config, stash: Stash, maskers: Maskers, master: MasterKey, limits: Limits) -> None:
        self._stash = stash
        self._maskers = maskers
        self._limits = limits
        self._cipher = AESSIV(master.derive("references"))  # deterministic, which makes a reference stable
        self.configure(config)

    def configure(self, config: Config) -> None:
        rules = (rule for connector in config.connectors.values() for rule in connector.tools.values())
        self.kinds = frozenset(kind for rule in rules for kind in rule.unmask.values())

    async def mask(self, call: Call, result: Json, large: bool) -> Json:
        """The masked result. Its markers of the kinds that some tool restores carry references."""
        sealed: dict[str, bytes] = {}
        mask, tally = self._maskers.of(call).message, dict(call.masked)
        if self.kinds:
            tally = Referring(self.kinds, partial(self._refer, call.token.id, sealed), tally)
        result = await aside(mask, call.method, result, tally) if large else mask(call.method, result, tally)
        call.masked = dict(tally)
        if sealed:
            call.has_references = True
            await self._stash.keep(
                call.token.id, sealed, self._limits.reference_lifetime, self._limits.stored_references
            )
        return result

    def _refer(self, token: str, kept: dict[str, bytes], kind: str, value: str) -> str:
        sealed = self._cipher.encrypt(value.encode(errors="surrogatepass"), [token.encode(), kind.encode()])
        reference = b32encode(sealed[:5]).decode().lower()
        key = f"{kind}:{reference}"
        kept[key] = sealed if kept.get(key, sealed) == sealed else b""  # one that two values share restores neither
        return reference

    async def restore(self, call: Call) -> None:
        """A marker anywhere else stays as it is, and the next stage refuses it."""
        unmask, token = call.target.rule.unmask, call.token.id
        wanted: dict[str, None] = {}
        replaced(call.arguments, unmask, lambda kind, reference: wanted.setdefault(f"{kind}:{reference}") or "")
        if not wanted:
            return
        if len(wanted) > _PER_CALL:
            raise Refusal(Code.VALIDATION_ERROR, f"One call may use {_PER_CALL} references.", "Send fewer at a time.")
        sealed = await self._stash.get(token, list(wanted))
        if unknown := next((key for key in wanted if not sealed.get(key)), None):
            raise Refusal(
                Code.MASKED_VALUE,
                f"The reference [REDACTED:{unknown}] has expired, or was not given to your token. Nothing was sent.",
                "Read the value again, and pass the marker from that result exactly as it is.",
            )
        if sum(map(len, sealed.values())) > _LONGEST:
            raise Refusal(
                Code.VALIDATION_ERROR,
                f"The references of one call may stand for {_LONGEST:,} bytes.",
                "Nothing was sent. Send fewer at a time.",
            )
        values = {
            key: self._cipher.decrypt(each, [token.encode(), key.split(":")[0].encode()]).decode(errors="replace")
            for key, each in sealed.items()
        }
        call.given = call.arguments
        restored = replaced(call.arguments, unmask, lambda kind, reference: values[f"{kind}:{reference}"])
        call.params = {**call.params, "arguments": restored}
        call.masker = Concealing(self._maskers.of(call), {value: f"[REDACTED:{key}]" for key, value in values.items()})
