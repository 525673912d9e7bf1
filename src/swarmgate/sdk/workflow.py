"""Workflow gates: which tools may be called in which state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from swarmgate.protocol.jsonrpc import Json


class Workflow:
    """`Workflow({"cart": {"PAY": "paid"}, "paid": {}})`: each state with its events. Agents start in the first."""

    def __init__(self, states: Mapping[str, Mapping[str, str]]) -> None:
        if unknown := {target for events in states.values() for target in events.values()} - set(states):
            raise TypeError(f"the workflow leads to {', '.join(sorted(unknown))}, which is not one of its states")
        self.states = states
        self.initial = next(iter(states))

    def gate(self, *states: str, fires: str | None = None) -> "Gate":
        """For a tool that is allowed in these states, and whose success is the event `fires`."""
        if not states or set(states) - set(self.states):
            raise TypeError(f"a gate names some of the workflow's states: {', '.join(self.states)}")
        if fires and not any(fires in self.states[state] for state in states):
            raise TypeError(f"{fires} is not an event of {' or '.join(states)}")
        return Gate(self, states, fires)


@dataclass(frozen=True)
class Gate:
    workflow: Workflow
    states: Sequence[str]
    event: str | None

    def to_json(self) -> Json:
        states = {name: {"on": dict(events)} for name, events in self.workflow.states.items()}
        gate = {"workflow": {"initial": self.workflow.initial, "states": states}, "states": list(self.states)}
        return gate | ({"event": self.event} if self.event else {})
