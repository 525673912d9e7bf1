"""Evaluates conditions in a worker process, under `limits.argument_check`."""

from collections.abc import Sequence

from swarmgate.capacity.worker import Worker
from swarmgate.config.limits import Limits
from swarmgate.config.units import show_duration
from swarmgate.guards.rules.evaluator import Match, Sources
from swarmgate.protocol.jsonrpc import Json

Job = tuple[Sources, Json]  # These are some rules' conditions, and one call's variables.


class WorkerProcess:
    """The worker that evaluates rules, for one caller at a time."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._worker = Worker("swarmgate.guards.rules.worker")

    async def run(self, jobs: Sequence[Job]) -> list[list[Match]]:
        """Each job's matches. No rule of a job that passes the worker's limits could be evaluated."""
        seconds = self._limits.argument_check
        answers = await self._worker.run(jobs, seconds)
        why = f"it takes more than {show_duration(seconds)} (limits.argument_check), or too much memory"
        return [[why] * len(job[0]) if answer is None else answer for job, answer in zip(jobs, answers, strict=True)]

    async def close(self) -> None:
        await self._worker.close()
