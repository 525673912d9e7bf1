"""Connecting to every connector, and reporting on each.

It is not an admin operation: it is about the file as it is now, which a running gateway may not have read.
"""

from dataclasses import dataclass

from swarmgate.admin.findings import FINDINGS
from swarmgate.auth.credentials import in_plain_text
from swarmgate.catalogue.backend import Backend
from swarmgate.catalogue.catalogue import KINDS
from swarmgate.catalogue.search.cost import tokens_of
from swarmgate.config.connectors import ChildConfig
from swarmgate.config.sandbox import SandboxConfig
from swarmgate.gateway import Gateway
from swarmgate.guards.rules.findings import warnings_for
from swarmgate.guards.search.guard import SearchGuard
from swarmgate.guards.shared_state.guard import SharedStateGuard
from swarmgate.notify.messenger import ServiceStatus
from swarmgate.sinks.sinks import SinkStatus


@dataclass(frozen=True)
class Report:
    name: str
    kind: str
    protocol: str | None
    counts: dict[str, int]
    tokens: int  # This estimates what all of its tools would take in a list.
    listed_tokens: int
    expose: str
    error: str | None
    stderr: list[str]  # These are a child's last lines, if it failed.
    warnings: list[str]
    confined: bool | None  # This is None unless it is a local server.
    confined_to: str | None


@dataclass(frozen=True)
class Checked:
    connectors: list[Report]
    sinks: list[SinkStatus]
    state_errors: list[str]  # These are not by connector, as shared state spans connectors.
    state_warnings: list[str]
    fleet_errors: list[str]
    fleet_warnings: list[str]
    rule_warnings: list[str]
    notify: list[ServiceStatus]
    search_warnings: list[str]


async def check(gateway: Gateway) -> Checked:
    await gateway.catalogue.settle(fully=True)
    findings = gateway.guards[SharedStateGuard].rules.findings
    fleet: tuple[list[str], list[str]] = [], []
    if link := gateway.installation.redis:
        from swarmgate.admin.fleet_check import check_redis

        fleet = await check_redis(link, gateway.limits)
    search_problem = await gateway.guards[SearchGuard].index.problem()
    return Checked(
        [_report(gateway, backend) for backend in gateway.catalogue.backends.values()],
        await gateway.sinks.status(),
        [gateway.maskers.scrub(finding.text) for finding in findings if finding.is_error],
        [gateway.maskers.scrub(finding.text) for finding in findings if not finding.is_error],
        *fleet,
        notify=await gateway.messenger.status(),
        search_warnings=[gateway.maskers.scrub(search_problem)] if search_problem else [],
        rule_warnings=[
            gateway.maskers.scrub(f'rule "{rule.name}": {warning}')
            for rule in gateway.config.rules
            for warning in warnings_for(rule, gateway.catalogue)
        ],
    )


def _report(gateway: Gateway, backend: Backend) -> Report:
    hidden = sorted((text for _, text in in_plain_text(backend.connector.config)), key=len, reverse=True)

    def scrub(text: str) -> str:
        """A report gets pasted into chats, so it also hides the credentials that stand in the file."""
        text = gateway.maskers.scrub(text)
        for value in hidden:
            text = text.replace(value, "[REDACTED:secret]")
        return text

    listing, config = backend.listing, backend.connector.config
    sandbox = config.sandbox if isinstance(config, ChildConfig) else None
    stderr = [] if listing else list(backend.connector.stderr)
    reason = (backend.health.last_error or "did not answer").partition("; its last output was:")[0]
    tools = backend.entries.tools.values()
    return Report(
        name=backend.name,
        kind=backend.connector.config.kind,
        protocol=listing.protocol if listing else None,
        counts={kind: len(getattr(backend.entries, kind)) for kind in KINDS},
        tokens=tokens_of(tools),
        listed_tokens=tokens_of(each for each in tools if not (each.by_handoff or each.by_search)),
        expose=config.expose,
        error=None if listing else scrub(reason),
        stderr=[scrub(line) for line in dict.fromkeys(stderr)],  # A child is started once for each era.
        warnings=[scrub(warning) for finding in FINDINGS for warning in finding(gateway, backend)],
        confined=sandbox is not None if isinstance(config, ChildConfig) else None,
        confined_to=describe_sandbox(sandbox) if sandbox else None,
    )


def describe_sandbox(sandbox: SandboxConfig) -> str:
    """Say what a confined server may reach, in words that follow "confined to"."""
    plain = {"caller": "the agent's folder", "*": "any public host"}
    lists = {"reading": sandbox.read, "writing": sandbox.write, "reaching": sandbox.network}
    parts = [f"{verb} {', '.join(str(plain.get(str(x), x)) for x in each)}" for verb, each in lists.items() if each]
    return "; ".join(["its own program", *parts, *([] if sandbox.network else ["no network"])])
