"""One result against another, and against the limits that a CI job or an acceptance test sets."""

import math
from collections.abc import Sequence
from statistics import fmean, median, variance

import msgspec
from msgspec.structs import replace

from netcfg.findings import Finding, Severity, reports
from netcfg.report.changes import Change, changes_between, not_recorded, run_conditions
from netcfg.report.pairing import Series, needs_no_match, pair_up, series_of, settings_of
from netcfg.report.read import Source
from netcfg.results.collectives import bus_factor
from netcfg.results.model import (
    NOT_RUN,
    OK,
    Comparison,
    Result,
    Settings,
)
from netcfg.results.statistics import CONFIDENCE, from_logarithm
from netcfg.results.summary import (
    by_collective,
    describe_gain,
    describe_settings,
    hardware_of,
    judged_points,
)
from netcfg.units import counted, format_number, format_size, listed

# Runs on different days differ by this much without any cause.
_LEAST_CHANGE = 0.05
_LEAST_DIP = 0.2  # A single size is noisier.
_LEAST_DIP_WITHOUT_INTERVAL = 0.4
_MOST_CHANGES_SHOWN = 12


class Difference(msgspec.Struct, kw_only=True):
    """A file's bus bandwidth relative to the first file's, on the sizes that both measured."""

    file: str
    op: str | None
    all_sizes: Comparison
    # Apart, because a sweep from 8 bytes up is mostly latency and would hide a slow link.
    largest_size: Comparison
    largest_bytes: int

    def measures(self) -> list[tuple[str, Comparison]]:
        size = format_size(self.largest_bytes)
        return [(f"at {size}", self.largest_size), ("over all sizes", self.all_sizes)]


class Compared(msgspec.Struct):
    """A later file against the first."""

    baseline: Source
    source: Source
    differences: list[Difference] = []
    dips: list[tuple[str, Comparison]] = []  # Single sizes that clearly fell, with where.
    changes: list[Change] = []
    not_recorded: list[str] = []
    left_out: list[str] = []  # What only one of the two files measured.
    stopped_short: bool = False  # This run failed or ended before it measured what the first has.
    findings: list[Finding] = []


def compare(baseline: Source, other: Source) -> Compared:
    compared = Compared(baseline, other)
    earlier, later = series_of(baseline), series_of(other)
    for before, after in pair_up(earlier, later):
        repeats = before.repeats + after.repeats
        if sizes := sorted(set.intersection(*map(set, repeats))):
            compared.differences.append(
                Difference(
                    file=other.name,
                    op=after.result.op,
                    all_sizes=_ratio(before, after, sizes),
                    largest_size=_ratio(before, after, sizes[-1:]),
                    largest_bytes=sizes[-1],
                )
            )
            compared.dips += _dips(before, after, sizes)
            before.compared_sizes.update(sizes)
            after.compared_sizes.update(sizes)
            compared.findings += _unlike(before.result, after.result, baseline.name, other.name)
            compared.changes += _changes(before, after, other.name)
            compared.not_recorded = not_recorded(before.result, after.result)
    compared.left_out = [
        f"{source.name}: {_describe_left_out(series)}"
        for source, own, others in ((baseline, earlier, later), (other, later, earlier))
        for series in own
        if series.sizes_left_out() and not (others and needs_no_match(series, own, others))
    ]
    compared.stopped_short = any(_stopped_short(other, series) for series in earlier)
    compared.changes = list(dict.fromkeys(compared.changes))
    if not compared.differences:
        compared.findings = [_nothing_in_common(baseline, other)]
    return compared


def _dips(before: Series, after: Series, sizes: list[int]) -> list[tuple[str, Comparison]]:
    confidence = 1 - (1 - CONFIDENCE) / len(sizes)  # Among many sizes, one is low by chance.
    has_interval = min(len(before.repeats), len(after.repeats)) > 1
    least = _LEAST_DIP if has_interval else _LEAST_DIP_WITHOUT_INTERVAL
    low = (size for size in sizes if _ratio(before, after, [size]).ratio <= 1 - least)
    return [
        (f"at {format_size(size)}", _ratio(before, after, [size]))
        for size in low
        if (_ratio(before, after, [size], confidence).high or 0) < 1
    ]


def _changes(before: Series, after: Series, name: str) -> list[Change]:
    """A search's winner is a change of variables like any other."""
    old, new = before.result, after.result
    if before.is_tuned or after.is_tuned:
        old, new = (replace(one.result, environment=one.environment) for one in (before, after))
    return changes_between(old, new, name)


def _describe_left_out(series: Series) -> str:
    name = f"{series.result.op or 'the run'}{_of(series.settings)}"
    sizes = listed(map(format_size, reversed(series.sizes_left_out())), 3)
    return f"{name} at {sizes}" if series.compared_sizes else name


def _stopped_short(later: Source, before: Series) -> bool:
    """Whether this series lacks a figure, and a run like it failed or was stopped."""
    return bool(before.sizes_left_out()) and any(
        not result.complete or (point.status != OK and settings_of(point) == before.settings)
        for result in by_collective(later.results)
        for point in result.all_points()
    )


def clear_changes(compared: Compared, direction: int) -> list[tuple[str, Comparison]]:
    """For each setting that clearly rose (1) or fell (-1): where, and by how much."""

    def is_clear(change: Comparison) -> bool:
        nearest = (change.low if direction > 0 else change.high) or change.ratio
        return direction * (nearest - 1) > 0 and direction * (change.ratio - 1) >= _LEAST_CHANGE

    clear = ([m for m in one.measures() if is_clear(m[1])] for one in compared.differences)
    return [_most_telling(measures, direction) for measures in clear if measures]


def _most_telling(measures: list[tuple[str, Comparison]], direction: int) -> tuple[str, Comparison]:
    """The largest size, unless the change over all sizes is much greater."""
    excess = direction * (measures[-1][1].ratio - measures[0][1].ratio)
    return measures[-1] if excess >= 2 * _LEAST_CHANGE else measures[0]


def summary(compared: Compared) -> str:
    """For a reader who will read nothing else."""
    lacking = " Not all that was measured could be compared." if compared.left_out else ""
    name = compared.source.name
    points = [point for result in compared.source.results for point in judged_points(result)]
    if any(size.wrong for point in points for size in point.sizes):
        return f"The run in {name} gave wrong data, so its bandwidth does not count."
    failed = sum(point.status not in (OK, NOT_RUN) for point in points)
    failures = f"{failed} of {counted(len(points), 'setting')} failed in {name}. " if failed else ""
    return failures + _change(compared) + lacking


def _change(compared: Compared) -> str:
    name, baseline, total = compared.source.name, compared.baseline.name, len(compared.differences)
    if compared.dips and not clear_changes(compared, -1):
        where, dip = _deepest_dip(compared)
        return f"Bandwidth is {1 - dip.ratio:.0%} lower {where} in {name} than in {baseline}."
    for direction, word in ((-1, "lower"), (1, "higher")):
        if clear := clear_changes(compared, direction):
            percent = abs(median(change.ratio for _, change in clear) - 1)
            scope = f", for {len(clear)} of {total} settings" if len(clear) < total else ""
            if all(where == "over all sizes" for where, _ in clear):
                scope += ", over all sizes. The largest size changed less"
            return f"Bandwidth is {percent:.0%} {word} in {name} than in {baseline}{scope}."
    lowest = min(change.ratio for one in compared.differences for _, change in one.measures())
    if lowest <= 1 - _LEAST_CHANGE:
        return f"The runs are too noisy to tell whether {name} is slower than {baseline}."
    return f"No clear change in bandwidth shows between {baseline} and {name}."


def _deepest_dip(compared: Compared) -> tuple[str, Comparison]:
    return min(compared.dips, key=lambda dip: dip[1].ratio)


def _ratio(
    before: Series, after: Series, sizes: Sequence[int], confidence: float = CONFIDENCE
) -> Comparison:
    """Welch's interval: the two files were measured apart, and need not be equally noisy."""
    old, new = (
        [fmean(repeat[size] for size in sizes) for repeat in series.repeats]
        for series in (before, after)
    )
    gain = fmean(new) - fmean(old) + math.log(_bus_factor_ratio(before.result, after.result))
    if min(len(old), len(new)) < 2:
        return Comparison(after.settings, math.exp(gain))
    shares = [(variance(scores) / len(scores), len(scores) - 1) for scores in (old, new)]
    total = sum(share for share, _ in shares)
    spread = sum(share**2 / freedom for share, freedom in shares)
    freedom = max(int(total**2 / spread + 1e-9), 1) if spread else 1
    return Comparison(after.settings, *from_logarithm(gain, math.sqrt(total), freedom, confidence))


def _bus_factor_ratio(before: Result, after: Result) -> float:
    if not (before.op and after.op and (before.ranks or 0) > 1 and (after.ranks or 0) > 1):
        return 1
    return bus_factor(after.op, after.ranks or 0) / bus_factor(before.op, before.ranks or 0)


@reports("results-unlike")
def _unlike(before: Result, after: Result, baseline: str, name: str) -> list[Finding]:
    """Two compared results differ in hardware, job size, collective or transport, or share no size.

    A difference in bandwidth may then come from that, and not from the change under test. Measure
    both with the same command on like nodes.
    """
    old, new = (run_conditions(result) | hardware_of(result.hosts) for result in (before, after))
    changes = [
        f"{aspect} ({old[aspect]} against {new[aspect]})"
        for aspect in old
        if old[aspect] and new[aspect] and old[aspect] != new[aspect]
    ]
    if not changes:
        return []
    message = f"{baseline} and {name} differ in {', '.join(changes)}, which may explain a gap."
    return [Finding("results-unlike", "warning", message, "Measure both alike, on like nodes.")]


def _nothing_in_common(baseline: Source, other: Source) -> Finding:
    return Finding(
        "results-unlike",
        "warning",
        f"{other.name} has no collective, settings and size in common with {baseline.name}, so "
        "the two were not compared.",
        "Measure both with the same command.",
    )


@reports("bandwidth-regression")
def regression(compared: Compared, margin_percent: float) -> list[Finding]:
    """Bus bandwidth fell by more than `--max-regression`, over all sizes or at the largest.

    It is an error, unless the 95% interval still includes no change at all. Then it is a warning:
    measure again with more repeats. A single run has no interval, so its figure decides. A file
    gets one finding, for its largest fall, with what the two files record as changed. A clear fall
    of 20% or more at only some smaller size is a warning, or of 40% for a single run.
    """
    falls = []
    for difference in compared.differences:
        beyond = [
            ((change.high or 0) >= 1, where, change)
            for where, change in difference.measures()
            if change.ratio < 1 - margin_percent / 100
        ]
        falls += sorted(beyond, key=lambda fall: fall[0])[:1]
    if not falls:
        return _regression_at_one_size(compared, margin_percent)
    may_be_noise, where, change = min(falls, key=lambda fall: (fall[0], fall[2].ratio))
    message = (
        f"Bus bandwidth{_of(change.settings)} changed by {describe_gain(change)} {where}, "
        f"beyond the margin of {margin_percent:g}%."
    )
    if len(falls) > 1:
        message += f" {len(falls)} of {len(compared.differences)} settings are beyond it."
    if may_be_noise:
        fix = "That may be noise: measure both again with more repeats."
    elif compared.changes:
        fix = "Undo the listed changes one at a time, and measure again after each."
    else:
        fix = "The files record no change. `netcfg scan` finds a slow node or link."
    evidence = tuple(map(str, compared.changes[:_MOST_CHANGES_SHOWN]))
    severity: Severity = "warning" if may_be_noise else "error"
    name = compared.source.name
    return [Finding("bandwidth-regression", severity, message, fix, name, evidence=evidence)]


def _regression_at_one_size(compared: Compared, margin_percent: float) -> list[Finding]:
    if not compared.dips:
        return []
    where, dip = _deepest_dip(compared)
    if dip.ratio >= 1 - margin_percent / 100:
        return []
    message = (
        f"Bus bandwidth{_of(dip.settings)} changed by {describe_gain(dip)} {where}. The largest "
        f"size and the mean are within the margin of {margin_percent:g}%."
    )
    fix = "Measure that size again. NCCL may now choose another algorithm or protocol for it."
    return [Finding("bandwidth-regression", "warning", message, fix, compared.source.name)]


@reports("comparison-partial")
def partial_comparison(compared: Compared) -> list[Finding]:
    """`--max-regression` could not check every point or size, because only one file has it.

    It is an error where the later run failed or was stopped before it measured something that the
    first file has: the missing figure may be the regression. It is a warning where the two runs
    were given different settings or sizes. Use `--strict` to fail on that too.
    """
    if not compared.left_out:
        return []
    name, baseline = compared.source.name, compared.baseline.name
    severity: Severity = "warning"
    cause = f"{baseline} and {name} did not measure the same points and sizes"
    fix = "Measure both with the same command."
    if compared.stopped_short:
        severity = "error"
        cause = f"{name} failed or was stopped before it measured all that {baseline} has"
        fix = "Run it to its end, and compare again."
    points = counted(len(compared.left_out), "point")
    message = f"{cause}, so --max-regression could not check {points} in full."
    evidence = tuple(compared.left_out[:_MOST_CHANGES_SHOWN])
    return [Finding("comparison-partial", severity, message, fix, name, evidence=evidence)]


@reports("bandwidth-below-floor")
def below_floor(source: Source, floor_gbs: float) -> list[Finding]:
    """A run's peak bus bandwidth is under `--min-busbw`, or it measured nothing.

    Give `--host` to see the figure beside what the ports allow, with the likely causes.
    """
    findings = []
    for result in source.results:
        for point in judged_points(result):
            peak = max((size.busbw_gbs for size in point.sizes), default=0)
            if peak < floor_gbs:
                findings.append(
                    Finding(
                        "bandwidth-below-floor",
                        "error",
                        f"Peak bus bandwidth{_of(point.settings)} is {format_number(peak)} GB/s, "
                        f"under the floor of {floor_gbs:g} GB/s.",
                        "`netcfg scan` finds a slow node or rail.",
                        source.name,
                    )
                )
    return findings


def _of(settings: Settings) -> str:
    return f" with {describe_settings(settings)}" if settings else ""
