"""Turns the arguments that an agent gave into those that would be sent, and checks them.

The usual call needs none of this: its arguments plainly fit, and its tool has no setting that concerns them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from swarmgate.catalogue.arguments.checker import ArgumentChecker
from swarmgate.catalogue.arguments.reading import Unreadable, read_arguments, read_fixed
from swarmgate.catalogue.maskers import Maskers
from swarmgate.config.limits import Limits
from swarmgate.errors import SwarmgateError
from swarmgate.pipeline.call import TOOL_CALL, Call
from swarmgate.pipeline.chain import Guards
from swarmgate.pipeline.markers import refuse_markers
from swarmgate.pipeline.references import References
from swarmgate.pipeline.refusals import unavailable
from swarmgate.pipeline.resolve import bad_arguments, refuse_problems
from swarmgate.protocol.jsonrpc import Json
from swarmgate.threads import is_large, run_in_thread

_ABOVE_THE_ARGUMENTS = 2  # A request's message and its params count towards `limits.json_depth`.


@dataclass
class Arguments:
    guards: Guards
    references: References
    checker: ArgumentChecker
    maskers: Maskers
    limits: Limits

    async def prepare(self, call: Call) -> None:
        """Convert, fix and restore the call's arguments, or refuse it."""
        tool = call.tool
        if call.method == TOOL_CALL:
            await self.convert(call)
        if tool.rule.fixed and call.backend:
            fill = call.backend.connector.context.vault.fill
            call.params = {**call.params, "arguments": self._with_fixed(call, fill)}
        if tool.rule.unmask or tool.connector in self.references.round_trips:
            await self.references.restore(call)
        # A built-in tool checks for markers itself, in what it passes on.
        if call.backend and (waiting := refuse_markers(call, call.arguments, self.maskers)):
            await waiting
        if call.method == TOOL_CALL and not tool.arguments.plainly_fits(call.arguments):
            problems = await self.checker.problems(tool.arguments, call.arguments, call.token.id, call.waiting)
            refuse_problems(tool, problems)

    async def convert(self, call: Call) -> None:
        """Convert the texts that stand for other types. What they held is screened, as escapes could have hidden it."""
        tool, given = call.tool, call.arguments
        job = (tool.input_schema, given, tool.strict, self.limits.json_depth - _ABOVE_THE_ARGUMENTS, tool.judged)
        try:
            converted = await run_in_thread(read_arguments, *job) if is_large(given) else read_arguments(*job)
        except Unreadable as problem:
            raise bad_arguments(tool, f"The arguments of {tool.name} cannot be read safely: {problem}.") from None
        if converted is not given:
            call.params = {**call.params, "arguments": converted}
            for hook in self.guards.full_chain.screen:
                if waiting := hook(call):
                    await waiting

    def _with_fixed(self, call: Call, fill: Callable[[str], str]) -> Json:
        tool, given = call.tool, {name.casefold() for name in call.arguments}
        if own := [name for name in tool.rule.fixed if name.casefold() in given]:
            raise bad_arguments(tool, f"The gateway sets {' and '.join(own)} for {tool.name}, so leave that out.")
        try:
            fixed = _filled(tool.fixed, fill)
        except SwarmgateError as missing:
            raise unavailable(tool.connector, f"cannot be given its fixed arguments: {missing}") from None
        return call.arguments | read_fixed(tool.input_schema, fixed, self.limits.json_depth)


def _filled(value: Any, fill: Callable[[str], str]) -> Any:
    """A fixed value, with its variables and secrets filled in."""
    if isinstance(value, dict):
        return {name: _filled(each, fill) for name, each in value.items()}
    if isinstance(value, list):
        return [_filled(each, fill) for each in value]
    return fill(value) if isinstance(value, str) else value
