"""Figures of a trial: each rank's timeline, or what each timeout made of an outage."""

import textwrap
from typing import TYPE_CHECKING

from netcfg.render.text import printable
from netcfg.render.trial import describe_link_trial, describe_trial
from netcfg.render.trial_job import outcome
from netcfg.results.trial import LinkTrial, OwnJob, TrialResult, TrialRun
from netcfg.units import format_duration

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_PHASE_COLOURS = {
    "work": "#c8c8c8",
    "frozen": "#56b4e9",
    "detect": "#d55e00",
    "shrink": "#e69f00",
    "rebuild": "#0072b2",
    "first_step": "#009e73",
}
_WIDTH_IN = 7.5
_MOST_LABELLED_RANKS = 16


def trial_figure(result: TrialResult) -> "Figure":
    """Of several runs, the worst: one that failed, or else the one with the longest downtime."""
    if result.link:
        return link_figure(result.link)
    if not result.runs:
        return _figure("Nothing was measured", 1)
    return timeline_figure(
        max(result.runs, key=lambda run: (not run.verified, run.downtime_s or 0))
    )


def _figure(title: str, height_in: float) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure((_WIDTH_IN, height_in), layout="constrained")
    figure.suptitle(textwrap.fill(printable(title), 90, max_lines=3), fontsize=10)
    return figure


def timeline_figure(run: TrialRun) -> "Figure":
    if job := run.own_job:
        return _job_figure(run, job)
    downtime = (
        "not recovered" if run.downtime_s is None else f"down {format_duration(run.downtime_s)}"
    )
    title = f"{describe_trial(run)}: {', '.join(run.faults)}, {run.recover}, {downtime}"
    lanes_in = 0.7 + 0.3 * min(run.nproc, _MOST_LABELLED_RANKS)
    figure = _figure(title, 2.6 + lanes_in)
    progress, lanes = figure.subplots(2, sharex=True, height_ratios=[1.6, lanes_in])
    _draw_progress(progress, run)
    _draw_lanes(lanes, run)
    for axes in (progress, lanes):
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _job_figure(run: TrialRun, job: OwnJob) -> "Figure":
    figure = _figure(f"{describe_trial(run)}, {', '.join(run.faults)}: {outcome(run, job)}", 3.6)
    axes = figure.subplots()
    _draw_progress(axes, run)
    for outage in job.outages:
        phases = (
            ("detect", "detect", outage.detect_s),
            ("restart", "rebuild", outage.restart_s),
            ("start-up and first step", "first_step", outage.downtime_s),
            ("steps done twice", "work", outage.catch_up_s),
        )
        start, is_first = outage.start_s, outage is job.outages[0]
        for label, phase, end_s in phases:
            if end_s is not None and (end := outage.start_s + end_s) > start:
                colour, name = _PHASE_COLOURS[phase], label if is_first else None
                axes.axvspan(start, end, label=name, color=colour, alpha=0.35, linewidth=0)
                start = end
        axes.plot(outage.start_s, outage.step or 0, "kX", label="fault" if is_first else None)
    if job.outages and not run.recovered and job.end_s:
        last_s, step = run.timeline.progress[-1] if run.timeline.progress else (0, 0)
        axes.plot([last_s, job.end_s], [step, step], "#333333")
        since_s = max(last_s, job.outages[-1].start_s)
        axes.axvspan(since_s, job.end_s, label="no step", fill=False, hatch="//", color="#bbbbbb")
    axes.set_xlim(left=0)
    axes.set_xlabel("Seconds since the job started")
    axes.spines[["top", "right"]].set_visible(False)
    if job.outages:
        _legend_above(axes)
    return figure


def _draw_progress(axes: "Axes", run: TrialRun) -> None:
    points = run.timeline.progress
    axes.step([time for time, _ in points], [done for _, done in points], "#333333", where="post")
    for recovery in run.recoveries:
        end = recovery.start_s + recovery.downtime_s
        axes.axvspan(recovery.start_s, end, color=_PHASE_COLOURS["detect"], alpha=0.12, linewidth=0)
    axes.set_ylabel("Steps done")
    axes.set_ylim(bottom=0)


def _draw_lanes(axes: "Axes", run: TrialRun) -> None:
    for phase, colour in _PHASE_COLOURS.items():
        if spans := [span for span in run.timeline.spans if span.phase == phase]:
            axes.barh(
                [span.rank for span in spans],
                [span.end_s - span.start_s for span in spans],
                left=[span.start_s for span in spans],
                height=0.6,
                color=colour,
                label=phase.replace("_", " "),
            )
    signals = run.timeline.signals
    axes.plot([one.time_s for one in signals], [one.rank for one in signals], "kX", label="fault")
    axes.set_yticks(range(0, run.nproc, run.nproc // _MOST_LABELLED_RANKS + 1))
    axes.set_ylim(run.nproc - 0.4, -0.6)
    axes.set_xlim(left=0)
    axes.set_ylabel("Worker" if run.engine == "joblib" else "Rank")
    axes.set_xlabel("Seconds since the job was ready")
    _legend_above(axes)


def _legend_above(axes: "Axes") -> None:
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=7, frameon=False, fontsize=8)


def link_figure(link: LinkTrial) -> "Figure":
    figure = _figure(describe_link_trial(link), 4)
    axes, runs = figure.subplots(), link.timeouts
    series = (
        ("predicted error", "_", "#333333", [run.predicted_error_s for run in runs]),
        ("died after", "X", "#d55e00", [run.time_to_error_s for run in runs]),
        ("survived, stalled for", "o", "#009e73", [run.stall_s for run in runs]),
    )
    for label, marker, colour, times in series:
        if known := [(position, time) for position, time in enumerate(times) if time]:
            positions, values = zip(*known, strict=True)
            size = 26 if marker == "_" else 8
            axes.plot(positions, values, marker, color=colour, markersize=size, label=label)
    axes.axhline(link.outage_s, color="#666666", linestyle="--", linewidth=1, label="outage")
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(lambda seconds, _: format_duration(seconds))
    axes.yaxis.set_minor_formatter("")
    labels = [
        f"{run.timeout}{' (recommended)' * (run.timeout == link.recommended)}" for run in runs
    ]
    axes.set_xticks(range(len(runs)), labels)
    axes.set_xlim(-0.5, max(len(runs), 1) - 0.5)
    axes.set_xlabel("NCCL_IB_TIMEOUT")
    axes.spines[["top", "right"]].set_visible(False)
    _legend_above(axes)
    return figure
