"""A workflow, and a tool's place in it, as a connector declares them in the tool's `_meta["dev.swarmgate/gate"]`."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator


class _Declared(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Step(_Declared):
    on: dict[str, str] = Field(default_factory=dict)  # This maps each event to the next state.
    type: Literal["final"] | None = None


class WorkflowSpec(_Declared):
    id: str | None = None  # The id tells one connector's workflows apart.
    initial: str
    states: dict[str, Step]

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in (self.initial, *(target for step in self.states.values() for target in step.on.values())):
            if name not in self.states:
                raise ValueError(f"{name} is not one of the workflow's states")
        return self


class GateSpec(_Declared):
    workflow: WorkflowSpec
    states: list[str]  # The tool may be called in these states.
    event: str | None = None  # A successful call fires this event.

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in self.states:
            if name not in self.workflow.states:
                raise ValueError(f"{name} is not one of the workflow's states")
        return self

    def after(self, state: str) -> str:
        """Return the state that a successful call leads to. An event that `state` does not know changes nothing."""
        step = self.workflow.states[state]
        return state if self.event is None or step.type == "final" else step.on.get(self.event, state)


def first_problem(invalid: ValidationError) -> str:
    """Describe the first mistake in a declaration, with the keys that lead to it."""
    error = invalid.errors()[0]
    message = "this key is not known" if error["type"] == "extra_forbidden" else error["msg"]
    message = "it must be an object" if error["type"] == "model_type" else message.removeprefix("Value error, ")
    return f"{'.'.join(map(str, error['loc']))}: {message}".removeprefix(": ")
