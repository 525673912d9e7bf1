"""MCP Fusion's contract: the definition that its bundles announce, and the results that they return."""

from typing import Any

from pydantic import BaseModel, Field, ValidationError

from swarmgate.connectors.bundle.contract import BundleContract, Target, failure, harmless_meta, is_block, surface_of
from swarmgate.connectors.bundle.fusion_groups import Group, flatten
from swarmgate.protocol import eras
from swarmgate.protocol.jsonrpc import Json, encode
from swarmgate.protocol.workflow import GateSpec, WorkflowSpec, first_problem

_MOST_LISTED = 32 * 2**20  # bytes; every action repeats parts of its group and of the workflow


class _Tool(BaseModel):
    name: str
    definition: Group


class _Argument(BaseModel):
    name: str
    description: str | None = None
    required: bool = False


class _Prompt(BaseModel):
    name: str
    title: str | None = None
    description: str | None = None
    arguments: list[_Argument] = Field(default_factory=list)


class _Binding(BaseModel):
    tool: str
    states: list[str]
    event: str | None = None


class _Machine(BaseModel):
    config: WorkflowSpec
    bindings: list[_Binding]


class _Credential(BaseModel):
    label: str = ""
    required: bool = True


class _Definition(BaseModel):
    tools: list[_Tool]
    prompts: list[_Prompt] = Field(default_factory=list)
    fsm: _Machine | None = None
    credentials: dict[str, _Credential] = Field(default_factory=dict)


def read_fusion(given: Any) -> BundleContract:
    """Raises ValueError, saying what is wrong with the definition."""
    try:
        definition = _Definition.model_validate(given)
        gates = _gates(definition.fsm) if definition.fsm else {}
    except ValidationError as invalid:
        raise ValueError(first_problem(invalid)) from None
    tools, targets, unused, size = [], dict[str, Target](), set(gates), 0
    for group in definition.tools:
        for tool, target in flatten(group.name, group.definition):
            if targets.setdefault(tool["name"], target) is not target:
                raise ValueError(f"two of its tools would both be listed as {tool['name']}")
            names = [tool["name"], *(f"{group.name}.{action}" for action in target.added.values()), group.name]
            unused.difference_update(names)
            if gate := next((gates[name] for name in names if name in gates), None):
                tool["_meta"] = {eras.GATE: gate.model_dump(exclude_none=True)}
            if (size := size + len(encode(tool))) > _MOST_LISTED:
                raise ValueError(f"listed flat, its tools take more than {_MOST_LISTED // 2**20} MB")
            tools.append(tool)
    prompts = [prompt.model_dump(exclude_none=True) for prompt in definition.prompts]
    problems = [f"its workflow binds {name}, which is none of its tools" for name in sorted(unused)]
    problems += _unbound(definition.fsm) if definition.fsm else []
    required = {name: each.label for name, each in definition.credentials.items() if each.required}
    return BundleContract(surface_of(tools, prompts, None, problems), targets, _result, required)


def _gates(machine: _Machine) -> dict[str, GateSpec]:
    return {
        each.tool: GateSpec(workflow=machine.config, states=each.states, event=each.event) for each in machine.bindings
    }


def _unbound(machine: _Machine) -> list[str]:
    """A tool's own `.bindState()` is missing from the definition. Its traces are all that can be reported."""
    events = {event for step in machine.config.states.values() for event in step.on}
    unfired = sorted(events - {each.event for each in machine.bindings})
    if machine.bindings and not unfired:
        return []
    sign = f"no tool fires {', '.join(unfired)} in its workflow" if machine.bindings else "its workflow binds no tool"
    return [f"{sign}; a tool with .bindState() is not gated in a bundle, so call bindTool() on the gate instead"]


def _result(value: Any) -> Json:
    if not isinstance(value, dict) or not isinstance(content := value.get("content"), list):
        return failure("The tool ran, but what it returned is not a tool result.")
    if not all(map(is_block, content)):
        return failure("The tool ran, but its content is not a list of blocks.")
    result: Json = {"content": content}
    if value.get("isError"):
        result["isError"] = True
    if value.get("structuredContent") is not None:
        result["structuredContent"] = value["structuredContent"]
    return result | ({"_meta": meta} if (meta := harmless_meta(value)) else {})
