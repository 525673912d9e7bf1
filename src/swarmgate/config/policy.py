"""The sections that state rules: masking, budgets, audit, sign-in and single tools."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, NonNegativeFloat, PositiveInt, model_validator

from swarmgate.config.kinds import Kind, Patterns, joined
from swarmgate.config.references import references
from swarmgate.config.rules import FlowTags
from swarmgate.config.signin import Oidc
from swarmgate.config.sinks import AnySink, SinkName
from swarmgate.config.state import ToolKeys
from swarmgate.config.units import AnyCase, Duration, NotBlank, Section, written

Verb = Literal["query", "action", "mutation"]

_DECOY_NAME = re.compile(r"(?!gateway__)[A-Za-z0-9_-]{1,64}")
_SHORTEST_CANARY = 8


def _decoy_name(name: str) -> str:
    if not _DECOY_NAME.fullmatch(name):
        raise ValueError("a decoy's name is up to 64 letters, digits, - and _, and does not start with gateway__")
    return name


def _canary(value: str) -> str:
    if len(value) < _SHORTEST_CANARY:
        raise ValueError(f"a canary needs {_SHORTEST_CANARY} characters or more, or honest calls would hold it")
    return value


def _fixed_value(value: Any) -> Any:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            _fixed_value(each)
    elif isinstance(value, str):
        references(value)  # It raises if one is malformed.
    return value


class Mask(Section):
    """Also written as `true`, `false` or `secrets`."""

    mode: Annotated[Literal["all", "secrets", "off"], AnyCase] = "all"
    """`all` hides credentials and personal data. `secrets` hides credentials and your `keys` and `patterns`. `off`
    hides only vault secrets."""
    keys: tuple[str, ...] = ()
    """More keys or paths to mask, such as `salary` or `items[*].salary`."""
    keep: tuple[str, ...] = ()
    """Keys or paths whose personal data stays visible."""
    patterns: Patterns = Field(default_factory=dict)
    """More kinds to mask, each with an RE2 pattern or a list of them, such as `badge: "EMP-[0-9]{6}"`."""
    round_trip: bool = False
    """Let an agent pass a marker of personal data back to the connector that it came from. The connector then gets the
    real value."""

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        if not isinstance(value, bool | str):
            return value
        word = str(value).strip().lower()
        modes = {"true": "all", "on": "all", "yes": "all", "false": "off", "no": "off"}
        return {"mode": modes.get(word, word)}

    def over(self, base: "Mask") -> "Mask":
        """Return this connector's rules, added to the file's rules in `base`."""
        mode = self.mode if "mode" in self.model_fields_set else base.mode
        patterns = joined(base.patterns, self.patterns)
        round_trip = self.round_trip if "round_trip" in self.model_fields_set else base.round_trip
        keys, keep = base.keys + self.keys, base.keep + self.keep
        return Mask(mode=mode, keys=keys, keep=keep, patterns=patterns, round_trip=round_trip)


class Budget(Section):
    requests: PositiveInt = 5000
    """Calls allowed in any one window. Until this or `window` is written, one token may use four fifths of them."""
    window: Duration = written("5m")
    """The length of the sliding window."""
    cooldown: Duration = written("15m")
    """How long calls are refused once the budget is used up."""

    def over(self, base: "Budget") -> "Budget":
        """Return this budget, with the values that it does not set taken from `base`."""
        unset = set(Budget.model_fields) - self.model_fields_set
        return self.model_copy(update={name: getattr(base, name) for name in unset})


class Budgets(Budget):
    """The budget that each connector has unless it sets its own, and two optional wider ones."""

    per_token: Annotated[Budget | None, NotBlank] = None
    """A budget for each token, across connectors. Refused calls count against it too."""
    total: Annotated[Budget | None, NotBlank] = None
    """A budget for the whole gateway."""


class Auth(Section):
    anonymous: bool = False
    """Serve callers that have no token. Accepted only when `listen` is a loopback address."""
    oidc: Oidc | None = None
    """Also accept the JWTs of an OpenID provider."""


class Audit(Section):
    bodies: Annotated[Literal["none", "arguments", "all"], AnyCase] = "arguments"
    """What the audit record stores of each call, masked: nothing, its arguments, or its arguments and its result."""
    retention: Annotated[Duration | None, NotBlank] = None
    """How long bodies and salts are kept, such as `90d`. By default, as long as their records."""
    sinks: dict[SinkName, AnySink] = Field(default_factory=dict)
    """Places that get every record, by name. A new name starts from the first stored record."""


class Traps(Section):
    decoys: dict[Annotated[str, AfterValidator(_decoy_name)], str] = Field(default_factory=dict)
    """Tools that are listed and that no honest agent calls, each with its description. A call halts the token."""
    canaries: tuple[Annotated[str, AfterValidator(_canary)], ...] = ()
    """Values planted in your data. Sending one in a call halts the token."""
    secrets: bool = True
    """Sending a secret from the vault in a call halts the token."""


class Prices(Section):
    """For the estimate of cost in each record. The defaults are placeholders: set those of your model."""

    input: Annotated[NonNegativeFloat, Field(allow_inf_nan=False)] = 3.0
    """The price of a million tokens that a model reads. Tools' results count as these."""
    output: Annotated[NonNegativeFloat, Field(allow_inf_nan=False)] = 15.0
    """The price of a million tokens that a model writes. Tools' arguments count as these."""


class ToolRule(ToolKeys):
    verb: Annotated[Verb | None, AnyCase, NotBlank] = None
    """Whether it only reads (`query`), adds (`action`) or may destroy (`mutation`). By default the tool's annotations
    decide, and a tool without any is a `mutation`."""
    hidden: Annotated[bool, NotBlank] = False
    """Leave the tool out of the list and refuse calls to it."""
    listed: bool = False
    """Keep the tool in the list although its connector has `expose: search`."""
    timeout: Duration | None = None
    """Overrides `limits.call_timeout`."""
    approve: Annotated[bool, NotBlank] = False
    """Each call needs a person's approval."""
    confirm: Annotated[bool, NotBlank] = False
    """Each call is put to the person at the client, or to the approval queue if the client cannot be asked."""
    flow: FlowTags = ()
    """Its flow tags. `private` and `untrusted` describe what it returns, and `sends` says that it can carry data out.
    The tags of all rules that match the tool add up."""
    flow_except: FlowTags = ()
    """Tags from an earlier glob that it does not have, such as `sends` for a tool that only reads."""
    fixed: dict[str, Annotated[JsonValue, BeforeValidator(_fixed_value)]] = Field(default_factory=dict)
    """Arguments that are hidden from agents and always sent with these values, which may hold `${secret:NAME}`."""
    unmask: dict[str, Kind] = Field(default_factory=dict)
    """Arguments, such as `to` or `message.cc`, in which a marker of the given kind is turned back into its value."""
    markers: Annotated[Literal["refuse", "allow"], AnyCase] = "refuse"
    """`allow` sends markers in its arguments as they are, for a tool that cannot overwrite real data with one."""
    price: Annotated[NonNegativeFloat, Field(allow_inf_nan=False)] = 0.0
    """What one call costs at the connector. It is added to the estimate in the record."""
