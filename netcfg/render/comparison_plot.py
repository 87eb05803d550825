"""Several files in one picture: a line for each, and beside it the change of each setting."""

import itertools
import textwrap
from operator import attrgetter
from statistics import median

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from netcfg.render.plots import COLOURS, shorten, size_axis
from netcfg.render.text import printable
from netcfg.report.read import Source
from netcfg.report.report import Report
from netcfg.results.summary import by_collective, describe_run, describe_settings
from netcfg.units import format_size

_MOST_ROWS = 12
_BASELINE_COLOUR = "#777777"


def comparison_figure(report: Report) -> Figure:
    figure = Figure((10, 4), layout="constrained")
    curves, changes = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)
    later = [compared.source for compared in report.comparisons]
    colours = dict(zip((source.name for source in later), itertools.cycle(COLOURS)))
    op = min(report.differences, key=lambda difference: difference.largest_size.ratio).op

    sizes = _draw_file(curves, report.sources[0], op, _BASELINE_COLOUR)
    for source in later:
        sizes += _draw_file(curves, source, op, colours[source.name])
    size_axis(curves, sorted(set(sizes)))
    curves.set_ylim(bottom=0)
    curves.set_ylabel("Bus bandwidth, GB/s")
    curves.set_title("Median over the settings; shaded: their range", fontsize=9)
    curves.legend(curves.lines, [shorten(s.name) for s in (report.sources[0], *later)], fontsize=9)

    _draw_changes(changes, report, colours)
    measured = by_collective(result for _, result in report.measured())
    runs = (describe_run(result) for result in measured if result.op == op)
    title = printable("; ".join(dict.fromkeys(runs)))
    figure.suptitle(textwrap.fill(title, 120, max_lines=2), fontsize=10)
    return figure


def _draw_file(axes: Axes, source: Source, op: str | None, colour: str) -> list[int]:
    figures: dict[int, list[float]] = {}
    results = by_collective(source.results)
    for result in [one for one in results if one.op == op] or results:
        for size in (size for point in result.all_points() for size in point.sizes):
            if size.bytes > 0:
                figures.setdefault(size.bytes, []).append(size.busbw_gbs)
    sizes = sorted(figures)
    lows, middles, highs = ([pick(figures[size]) for size in sizes] for pick in (min, median, max))
    axes.plot(sizes, middles, color=colour, marker="o", markersize=4)
    axes.fill_between(sizes, lows, highs, color=colour, alpha=0.15, linewidth=0)
    return sizes


def _draw_changes(axes: Axes, report: Report, colours: dict[str, str]) -> None:
    """The largest falls first."""
    lowest = min(one.largest_size.ratio for one in report.differences)
    over_all = min(one.all_sizes.ratio for one in report.differences) < min(lowest, 1) - 0.1
    change_of = attrgetter("all_sizes" if over_all else "largest_size")
    shown = sorted(report.differences, key=lambda one: change_of(one).ratio)[:_MOST_ROWS]
    several_ops = len({difference.op for difference in shown}) > 1
    labels = []
    for row, difference in enumerate(shown):
        change = change_of(difference)
        percent = 100 * (change.ratio - 1)
        axes.barh(row, percent, height=0.6, color=colours[difference.file], alpha=0.8)
        if change.low and change.high:
            axes.hlines(row, 100 * (change.low - 1), 100 * (change.high - 1), color="black")
        name = describe_settings(change.settings) if change.settings else difference.file
        name = f"{difference.op} {name}" if several_ops else name
        labels.append(f"{shorten(name, 30)}  {percent:+.0f}%")
    axes.set_yticks(range(len(shown)), labels, fontsize=9)
    axes.set_ylim(max(len(shown), 3) - 0.5, -0.5)
    reach = 1.6 * max(10, *(100 * abs(change_of(one).ratio - 1) for one in shown))
    axes.set_xlim(max(-reach, -100), reach)
    axes.axvline(0, color=_BASELINE_COLOUR, linewidth=1)
    has_intervals = any(one.largest_size.low for one in shown)
    axes.set_xlabel("Change, %" + (" (lines: 95% intervals)" if has_intervals else ""))
    sizes = {difference.largest_bytes for difference in shown}
    title = f"At {format_size(sizes.pop())}" if len(sizes) == 1 else "At the largest size"
    title = "Over all sizes" if over_all else title
    if len(shown) < len(report.differences):
        title += f": the {len(shown)} lowest of {len(report.differences)}"
    axes.set_title(title, fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
