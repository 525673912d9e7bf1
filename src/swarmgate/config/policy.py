"""The sections that state rules: masking, budgets, audit, sign-in and single tools."""

from typing import Annotated, Any, Literal

from pydantic import PositiveInt, model_validator

from swarmgate.config.signin import Oidc
from swarmgate.config.state import ToolKeys
from swarmgate.config.units import AnyCase, Duration, Section, written

Verb = Literal["query", "action", "mutation"]


class Mask(Section):
    """Also written as `true`, `false` or `secrets`."""

    mode: Annotated[Literal["all", "secrets", "off"], AnyCase] = "all"
    """`secrets` masks only key formats, private keys and passwords in URLs. Vault secrets are masked in every mode."""
    keys: tuple[str, ...] = ()
    """More keys or paths to mask, such as `salary` or `items[*].salary`."""
    keep: tuple[str, ...] = ()
    """Keys or paths whose personal data stays visible."""

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        if not isinstance(value, bool | str):
            return value
        word = str(value).strip().lower()
        modes = {"true": "all", "on": "all", "yes": "all", "false": "off", "no": "off"}
        return {"mode": modes.get(word, word)}

    def over(self, base: "Mask") -> "Mask":
        """A connector's rules, added to the file's."""
        mode = self.mode if "mode" in self.model_fields_set else base.mode
        return Mask(mode=mode, keys=base.keys + self.keys, keep=base.keep + self.keep)


class Budget(Section):
    requests: PositiveInt = 5000
    """Calls allowed in any one window."""
    window: Duration = written("5m")
    """The length of the sliding window."""
    cooldown: Duration = written("15m")
    """How long the breaker stays open once the budget is passed."""

    def over(self, base: "Budget") -> "Budget":
        """This budget, with what it leaves unsaid taken from `base`."""
        unsaid = set(Budget.model_fields) - self.model_fields_set
        return self.model_copy(update={name: getattr(base, name) for name in unsaid})


class Budgets(Budget):
    """The budget that each connector has unless it sets its own, and two optional wider ones."""

    per_token: Budget | None = None
    """A budget for each token, across connectors. Refused calls count against it too."""
    total: Budget | None = None
    """A budget for the whole gateway."""


class Auth(Section):
    anonymous: bool = False
    """Serve callers that have no token. Accepted only when `listen` is a loopback address."""
    oidc: Oidc | None = None
    """Also accept the JWTs of an OpenID provider."""


class Audit(Section):
    bodies: Annotated[Literal["none", "arguments", "all"], AnyCase] = "arguments"
    """Which masked bodies are stored beside the chain."""


class ToolRule(ToolKeys):
    verb: Annotated[Verb | None, AnyCase] = None
    """`query`, `action` or `mutation`. By default it comes from the tool's annotations, and is else `mutation`."""
    hidden: bool = False
    """Leave the tool out of the list and refuse calls to it."""
    timeout: Duration | None = None
    """Overrides `limits.call_timeout`."""
