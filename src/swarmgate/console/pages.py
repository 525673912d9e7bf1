"""The table of pages, and their rendering."""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from swarmgate import __version__
from swarmgate.config.policy import KINDS
from swarmgate.console import charts, formats
from swarmgate.reports.periods import PERIODS
from swarmgate.reports.rollups import CONFLICTS, FAILURES

if TYPE_CHECKING:
    from jinja2 import Environment


@dataclass(frozen=True)
class ConsolePage:
    report: str  # the name of its act under `reports/`, and of its template
    title: str
    about: str
    group: str = ""  # its place in the menu
    refresh: int = 5  # seconds; 0 for never


# By path under /console/. They all lie in one folder, so that relative links work behind any proxy.
PAGES = {
    "": ConsolePage("overview", "Mission Control", "Every call through the gateway, as it happens.", "Observe", 2),
    "agents": ConsolePage("agents", "Agents", "Who is calling, what they hold, and who looks stuck.", "Observe"),
    "traffic": ConsolePage("traffic", "Connector Traffic", "Where the calls go, and how they end.", "Observe"),
    "tokens": ConsolePage("tokens", "Access Tokens", "What each token may use, against what it uses.", "Observe"),
    "spend": ConsolePage("spend", "Spend", "Estimated model tokens and cost, and what sizing saved.", "Observe"),
    "reliability": ConsolePage(
        "reliability", "Tool Reliability", "The slowest tools, and those that fail most.", "Observe"
    ),
    "security": ConsolePage("security", "Security Posture", "What was hidden, refused, trapped and signed.", "Observe"),
    "failures": ConsolePage("failures", "Failures", "What went wrong, by who can mend it.", "Observe"),
    "connectors": ConsolePage(
        "connectors", "Connectors", "Decide what agents may call, and try it yourself.", "Control"
    ),
    "protection": ConsolePage("protection", "Data Protection", "What is masked before an agent sees it.", "Control", 0),
    "cost": ConsolePage("cost", "Cost Guard", "How large a result may be, and what it costs.", "Control", 0),
    "breaker": ConsolePage("breaker", "Circuit Breaker", "Budgets that stop a runaway loop.", "Control"),
    "calls": ConsolePage("calls", "Calls", "The records behind a figure, newest first.", refresh=0),
    "trace": ConsolePage("trace", "Trace", "One call, with all that shares its trace or its handoffs.", refresh=0),
}


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined  # a gateway whose console is unused never needs it

    templates = Environment(
        loader=PackageLoader("swarmgate.console"),
        autoescape=True,
        undefined=StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= formats.FILTERS
    templates.globals |= {"link": formats.link, "columns": charts.columns, "waterfall": charts.waterfall}
    templates.globals |= {"PAGES": PAGES, "PERIODS": PERIODS, "KINDS": KINDS, "VERSION": __version__}
    templates.globals |= {"FAILURES": ",".join(FAILURES), "CONFLICTS": ",".join(CONFLICTS)}
    return templates


def render(template: str, **values: object) -> str:
    return _templates().get_template(f"{template}.html").render(values)
