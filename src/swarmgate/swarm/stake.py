"""One call's part in shared state, as the stages fill it in."""

from dataclasses import dataclass, field

from swarmgate.policy.keys import Key
from swarmgate.stores.live.state import Hold, Seen
from swarmgate.swarm.rules import Access, Plan


@dataclass(slots=True)
class Stake:
    access: Access
    plan: Plan
    basis: dict[Key, int] = field(default_factory=dict)  # the agent's reads when the call arrived
    hold: Hold | None = None
    sampled: int | None = None  # the version before the call was sent, if the store gave one
    is_cut: bool = False  # the reply is, so its reads count only with its last page
    seen: list[Seen] = field(default_factory=list)  # what the reply will show the agent
