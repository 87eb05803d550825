"""A report as one HTML page that needs no other file, no script and no network."""

import base64
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jinja2
import msgspec
from markupsafe import Markup, escape

from netcfg.findings import Finding
from netcfg.host.snapshot import Host
from netcfg.pasted import without_escapes
from netcfg.render import figures
from netcfg.render import report as terminal
from netcfg.render.bench import describe_fit, format_bandwidth, shown_gains
from netcfg.render.host import port_rows, system_facts
from netcfg.render.inventory import inventory
from netcfg.render.plots import picture
from netcfg.render.scan import summary as scan_summary
from netcfg.render.text import printable
from netcfg.render.trial import trial_result, trial_verdict
from netcfg.report.compare import Compared, clear_changes, summary
from netcfg.report.read import Source
from netcfg.report.report import Report
from netcfg.results.summary import describe_gain, describe_run, describe_settings
from netcfg.results.trial import TrialResult
from netcfg.units import counted, format_duration, format_size
from netcfg.version import __version__


class _HostGroup(NamedTuple):
    """Hosts that look the same, which on a sound cluster is all of them."""

    names: list[str]
    ports: list[dict[str, str]]
    facts: list[tuple[str, str]]


def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("netcfg.render", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {
        "change_rows": terminal.change_rows,
        "changes_legend": terminal.changes_legend,
        "code": _mark_code,
        "commands": _commands,
        "data_uri": _data_uri,
        "describe_fit": describe_fit,
        "describe_gain": describe_gain,
        "describe_run": describe_run,
        "describe_settings": describe_settings,
        "drawings": figures.other_drawings,
        "heat_map": figures.heat_map,
        "inventory": inventory,
        "microseconds": lambda time_us: format_duration(time_us / 1e6),
        "number": format_bandwidth,
        "shown_gains": shown_gains,
        "size": format_size,
        "trial_lines": _trial_lines,
    }
    return environment


def html_report(report: Report) -> bytes:
    template = templates().get_template("page.html.j2")
    findings = report.all_findings()
    severity, headline = _headline(report, findings)
    page = template.render(
        report=report,
        severity=severity,
        headline=headline,
        verdicts={source.name: list(_verdicts(source)) for source in report.sources},
        changes_header=terminal.CHANGES_HEADER,
        comparison_drawings=figures.comparison_drawings(report),
        findings=list(map(terminal.without_changes, findings)),
        comparison_header=terminal.COMPARISON_HEADER,
        comparison_rows=terminal.comparison_rows(report),
        comparison_legend=terminal.comparison_legend(report),
        size_drawings=figures.size_drawings(report),
        host_groups=_host_groups(report),
        version=__version__,
    )
    return page.encode()


def _headline(report: Report, findings: Sequence[Finding]) -> tuple[str, str]:
    """The page's colour, and its first sentence."""
    problems = [finding for finding in findings if finding.severity != "info"]
    severity: str = problems[0].severity if problems else "fine"
    if report.comparisons:
        worst = min(report.comparisons, key=lambda one: min(_ratios(one)))
        if not problems:
            severity = "warning" if min(_ratios(worst)) < 1 else "neutral"
        return severity, summary(worst)
    if ids := [finding.id for finding in problems if finding.severity == severity]:
        return severity, f"{counted(len(ids), severity)}: {', '.join(dict.fromkeys(ids))}"
    for _, result in report.measured():
        if result.search and (won := result.verdict.confirmed) and result.verdict.best:
            return "neutral", f"{describe_settings(won.settings)} gains {describe_gain(won)}"
    assessments = (item for _, result in report.measured() for item in result.assessments)
    if any(item.grade != "normal" for item in assessments):
        return "neutral", "No fault shows, but this bandwidth was not confirmed as normal"
    return "fine", "No problem found"


def _ratios(compared: Compared) -> list[float]:
    return [change.ratio for _, change in clear_changes(compared, -1) or compared.dips] or [1]


def _verdicts(source: Source) -> Iterator[str]:
    for result in source.results:
        if not result.complete:
            yield "This run was stopped before its end."
        if result.scan:
            yield scan_summary(result.scan)
            yield f"Hosts to exclude: {','.join(result.scan.exclude) or 'none'}"
        if result.verdict.reason:
            yield result.verdict.reason
        yield from (f"{describe_run(result)}. {item.summary}" for item in result.assessments)
    if source.trial and source.trial.link:
        yield source.trial.link.reason
    if source.trial and source.trial.runs:
        yield trial_verdict(source.trial.runs)


def _mark_code(sentence: str) -> Markup:
    """Messages put commands between backticks."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(printable(sentence)))))


def _commands(source: Source) -> Iterator[str]:
    """Each with the variables that it started from."""
    if source.trial and source.trial.command:
        yield source.trial.command
    for result in source.results:
        if result.command:
            variables = (
                f"{name}={shlex.quote(value)}" for name, value in result.environment.items()
            )
            yield " ".join([*variables, result.command])


def _trial_lines(trial: TrialResult) -> list[str]:
    """The terminal's account, less the findings, which the page has already."""
    styled = trial_result(msgspec.structs.replace(trial, findings=[]))
    return without_escapes(styled).splitlines()


def _data_uri(drawing: figures.Drawing) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(picture(drawing.draw, 'svg')).decode()}"


def _host_groups(report: Report) -> list[_HostGroup]:
    hosts: list[Host] = [report.host] if report.host else []
    hosts += [host for source in report.sources for one in source.results for host in one.hosts]
    groups: dict[str, _HostGroup] = {}
    for host in hosts:
        # Every node has LIDs of its own, which would keep like hosts apart.
        ports = [{key: row[key] for key in row if key != "LID"} for row in port_rows(host)]
        facts = system_facts(host)
        if host.gpus:
            facts.insert(0, ("GPUs", f"{len(host.gpus)} {host.gpus[0].name or ''}"))
        group = groups.setdefault(repr((ports, facts)), _HostGroup([], ports, facts))
        if host.hostname and host.hostname not in group.names:
            group.names.append(host.hostname)
    return list(groups.values())
