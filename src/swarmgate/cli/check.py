"""`swarmgate check`."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from swarmgate.cli.app import AsJson, app, config_of
from swarmgate.cli.operations import inspect_gateway
from swarmgate.cli.output import plain, print_json, remark
from swarmgate.errors import SwarmgateError

if TYPE_CHECKING:
    from swarmgate.admin.check import Checked, Report
    from swarmgate.config.models import Config


@app.command()
def check(context: typer.Context, as_json: AsJson = False) -> None:
    """Validate the file, connect to each connector, and say what is wrong. Warnings alone do not fail it."""
    from swarmgate.onboarding.sandboxes import offer

    try:
        checked = _check(config := config_of(context))
    except SwarmgateError as error:
        if not as_json:
            raise
        print_json({"ok": False, "errors": str(error).splitlines(), "warnings": [], "connectors": [], "sinks": []})
        raise typer.Exit(1) from None
    reports = checked.connectors
    errors = [f"{report.name} {report.error}" for report in reports if report.error]
    errors += checked.state_errors + checked.fleet_errors
    errors += [f"sink {sink.name}: {sink.error}" for sink in checked.sinks if sink.state == "unusable"]
    general = checked.state_warnings + checked.fleet_warnings + checked.rule_warnings + checked.search_warnings
    # A failing sink is only a warning, as the file under check may be the very one that fixes it.
    general += [f"sink {sink.name}: {sink.error}" for sink in checked.sinks if sink.state == "failing"]
    unusable, failing = (
        [f"{each.service}: {each.error}" for each in checked.notify if each.state == state]
        for state in ("unusable", "failing")
    )
    errors += unusable
    general += failing
    if as_json:
        parts = {"connectors": list(map(asdict, reports)), "sinks": list(map(asdict, checked.sinks))}
        print_json({"ok": not errors, "errors": errors, "warnings": general, "advice": _advice(reports), **parts})
    else:
        for report in reports:
            print(plain("\n".join(_lines(report))))
        for sink in checked.sinks:
            level = "error" if sink.state == "unusable" else "warning"
            state = f"{level}: {sink.error}" if sink.error else "ok" if sink.delivered else "nothing delivered yet"
            print(plain(f"sink {sink.name}: {state}; {_count(sink.behind, 'records')} behind"))
        for label, texts in (
            ("shared state: error", checked.state_errors),
            ("shared state: warning", checked.state_warnings),
            ("warning", checked.rule_warnings + checked.search_warnings),
            ("error", unusable),
            ("warning", failing),
            ("fleet: error", checked.fleet_errors),
            ("fleet: warning", checked.fleet_warnings),
        ):
            for text in texts:
                print(plain(f"{label}: {text}"))
        if advice := _advice(reports):
            print(advice)
        warnings = sum(len(report.warnings) for report in reports) + len(general)
        print(f"{_count(len(reports), 'connectors')}, {_count(len(errors), 'errors')}, {_count(warnings, 'warnings')}.")
        if offered := offer(config):
            remark(offered)
    if errors:
        raise typer.Exit(1)


def print_costs(config: "Config") -> None:
    """Connect to each connector, and say only what its tools cost."""
    reports = _check(config).connectors
    for report in reports:
        print(plain(f"{report.name}: " + (f"not measured, as it {report.error}" if report.error else _cost(report))))
    if advice := _advice(reports):
        print(advice)


def _advice(reports: list["Report"]) -> str | None:
    from swarmgate.catalogue.search.cost import suggestion

    return suggestion({report.name: report.tokens for report in reports if report.expose == "flat"})


def _cost(report: "Report") -> str:
    cost = f"about {report.listed_tokens:,} tokens in the list"
    saved = report.tokens - report.listed_tokens
    return f"{cost}, and {saved:,} kept out by `expose: {report.expose}`" if saved else cost


def _check(config: "Config") -> "Checked":
    from swarmgate.admin.check import check
    from swarmgate.reload.certificate import load_certificate

    load_certificate(config)
    return inspect_gateway(config, check)[0]


def _lines(report: "Report") -> list[str]:
    if report.error:
        lines = [f"{report.name}: error: it {report.error}", *(f"  | {line}" for line in report.stderr)]
    else:
        counts = [_count(count, kind) for kind, count in report.counts.items() if count or kind == "tools"]
        lines = [f"{report.name}: ok, " + ", ".join([f"MCP {report.protocol}"] * bool(report.protocol) + counts)]
        lines += [f"  {_cost(report)}"] if report.tokens else []
    if report.confined is not None:
        lines.append(f"  confined to {report.confined_to}" if report.confined else "  not confined")
    return lines + [f"  warning: {warning}" for warning in report.warnings]


def _count(count: int, plural: str) -> str:
    return f"{count} {plural.removesuffix('s') if count == 1 else plural}"
