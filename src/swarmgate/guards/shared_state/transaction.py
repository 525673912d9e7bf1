"""One call's part in shared state, as the stages fill it in."""

from dataclasses import dataclass, field

from swarmgate.guards.shared_state.keys import Key
from swarmgate.guards.shared_state.rules import KeyAccess, KeyPlan
from swarmgate.guards.shared_state.store import Hold, Seen


@dataclass(slots=True)
class StateTransaction:
    access: KeyAccess
    plan: KeyPlan
    basis: dict[Key, int] = field(default_factory=dict)  # the agent's reads when the call arrived
    hold: Hold | None = None
    sampled: int | None = None  # the version before the call was sent, if the store gave one
    is_cut: bool = False  # the reply is, so its reads count only with its last page
    seen: list[Seen] = field(default_factory=list)  # what the reply will show the agent
