"""Lists the console's pages, and renders their templates."""

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from starlette.responses import HTMLResponse

from swarmgate import __version__
from swarmgate.config.conditions import LONGEST
from swarmgate.config.kinds import KINDS
from swarmgate.console import charts, formats
from swarmgate.reports.periods import PERIODS
from swarmgate.reports.rollups import CONFLICTS, FAILURES

if TYPE_CHECKING:
    from jinja2 import Environment


@dataclass(frozen=True)
class ConsolePage:
    report: str  # This names both its admin operation under `reports/` and its template.
    title: str
    about: str
    group: str = ""  # The page is listed under this heading of the menu.
    refresh: int = 5  # The page refreshes after this many seconds, or never if it is 0.


# The key is the path under /console/. All pages share one folder, so that relative links work behind any proxy.
PAGES = {
    "": ConsolePage("overview", "Mission Control", "Every call through the gateway, as it happens.", "Observe", 2),
    "calls": ConsolePage("calls", "Calls", "Find a call by its arguments, caller, outcome or time.", "Observe", 0),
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
    "logins": ConsolePage("logins", "Logins", "Who is connected to which service, as themselves.", "Control"),
    "rules": ConsolePage("rules", "Rules", "Conditions on calls, tried on past calls first.", "Control", 0),
    "protection": ConsolePage("protection", "Data Protection", "What is masked before an agent sees it.", "Control", 0),
    "cost": ConsolePage("cost", "Cost Guard", "How large a result may be, and what it costs.", "Control", 0),
    "breaker": ConsolePage("breaker", "Circuit Breaker", "Budgets that stop a runaway loop.", "Control"),
    "trace": ConsolePage("trace", "Trace", "One call, with all that shares its trace or its handoffs.", refresh=0),
}
# Every signed-in person has this page. It is drawn by `account.py`, and not from an admin operation.
ACCOUNT_PATH = "account"
ACCOUNT = ConsolePage("account", "Your Account", "Your logins, and what your agents have done.", "You", 0)


@cache
def _templates() -> "Environment":
    # Jinja is imported late, because a gateway whose console is unused never needs it.
    from jinja2 import Environment, PackageLoader, StrictUndefined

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
    templates.globals |= {"arguments_of": formats.arguments_of, "ACCOUNT": ACCOUNT, "ACCOUNT_PATH": ACCOUNT_PATH}
    templates.globals |= {"root": ""}  # This leads from a page's folder to the console's.
    templates.globals |= {"PAGES": PAGES, "PERIODS": PERIODS, "KINDS": KINDS, "VERSION": __version__}
    templates.globals |= {"FAILURES": ",".join(FAILURES), "CONFLICTS": ",".join(CONFLICTS)}
    templates.globals |= {"LONGEST_CONDITION": LONGEST}
    return templates


def render(template: str, **values: object) -> str:
    return formats.visible_page(_templates().get_template(f"{template}.html").render(values))


def onward(to: str, root: str = "") -> HTMLResponse:
    """Return a page that sends the browser on to another page of the console.

    A browser that has come from another site withholds the session's strict cookie through any number of redirects. It
    sends the cookie once a page of the console itself leads on.
    """
    return HTMLResponse(render("onward", to=to, root=root))
