"""The section `notify`: the services that tell a person when the gateway needs one."""

from importlib.util import find_spec
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from swarmgate.config.sinks import Credential
from swarmgate.config.units import AnyCase, OneOrMany, Section
from swarmgate.errors import install_command

EventKind = Literal["approval", "halt", "trap", "breaker", "lock"]


class NotifyTarget(Section):
    url: Credential
    """The service's Apprise URL. It is a credential, so write `${secret:NAME}` or `${env:NAME}`."""
    events: Annotated[tuple[Annotated[EventKind, AnyCase], ...], OneOrMany, Field(min_length=1)] = get_args(EventKind)
    """What the service is told of."""


def _as_list(value: Any) -> Any:
    """One service needs no list around it, and a section whose entries are commented out is empty."""
    return [value] if isinstance(value, dict) else () if value is None else value


def _usable(targets: tuple[NotifyTarget, ...]) -> tuple[NotifyTarget, ...]:
    if len({each.url for each in targets}) < len(targets):
        raise ValueError("two entries have the same url; list all of its events in one")
    if targets and find_spec("apprise") is None:
        raise ValueError(f"notifications need Apprise. Run: {install_command('notify')}")
    return targets


NotifyTargets = Annotated[tuple[NotifyTarget, ...], BeforeValidator(_as_list), AfterValidator(_usable)]
