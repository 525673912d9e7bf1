"""The sections `rules` and `flow`, which say which calls are denied, held or logged."""

import re
from collections import Counter
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, StringConstraints, field_validator

from swarmgate.config.conditions import Condition, compile_condition
from swarmgate.config.units import AnyCase, OneOrMany, Section

Verdict = Literal["deny", "approve", "confirm", "log"]  # The strictest comes first.
FlowTag = Literal["private", "untrusted", "sends"]
FlowTags = Annotated[tuple[Annotated[FlowTag, AnyCase], ...], OneOrMany]


def _compiles(source: str) -> str:
    compile_condition(source)
    return source


_Trimmed = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Source = Annotated[_Trimmed, AfterValidator(_compiles)]


class Rule(Section):
    name: Annotated[_Trimmed, Field(max_length=100)]
    """What refusals and records call it."""
    tools: Annotated[tuple[_Trimmed, ...], OneOrMany] = ("*",)
    """The tools that it applies to, by listed name. Globs are allowed."""
    when: _Source | None = None
    """A condition in CEL. The rule matches if it holds, or cannot be evaluated."""
    unless: _Source | None = None
    """A condition in CEL. The rule matches unless it holds."""
    then: Annotated[Verdict, AnyCase]
    """`deny`, `approve`, `confirm` or `log`. Of the rules that match, the strictest wins."""
    message: Annotated[str, StringConstraints(strip_whitespace=True, max_length=1000)] = ""
    """What the agent, or the person who is asked, is told."""

    @field_validator("tools")
    @classmethod
    def _could_name_a_tool(cls, globs: tuple[str, ...]) -> tuple[str, ...]:
        if not globs or any(re.search(r"[\s,]", glob) for glob in globs):
            raise ValueError("must be one name or glob, or a list of them, such as [a, b]")
        return globs

    def names(self, tool: str) -> bool:
        """Say whether it applies to the tool of this listed name."""
        return any(fnmatchcase(tool, glob) for glob in self.tools)

    @property
    def conditions(self) -> list[Condition]:
        return [compile_condition(source) for source in (self.when, self.unless) if source]

    @property
    def arguments(self) -> list[str]:
        """The arguments that its conditions read by name."""
        return sorted({name for each in self.conditions for name in each.arguments})

    def written(self) -> dict[str, Any]:
        """Return it as an override holds it."""
        return self.model_dump(mode="json", exclude={"name"}, exclude_defaults=True)


def _named_apart(rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
    for name, count in Counter(rule.name for rule in rules).items():
        if count > 1:
            raise ValueError(f"{count} rules are named {name!r}; records and overrides tell rules apart by name")
    return rules


Rules = Annotated[tuple[Rule, ...], AfterValidator(_named_apart)]


class Flow(Section):
    then: Annotated[Verdict, AnyCase] = "approve"
    """What happens to a call that `sends`, once its caller has received both `private` and `untrusted` data."""
    per: Annotated[Literal["token", "agent"], AnyCase] = "token"
    """Whether flow tags are collected for each token or for each agent. With `agent` fewer calls are held, but a
    resumed conversation starts without tags."""
