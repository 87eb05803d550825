"""Figures of benchmark results, and their PNG or SVG files. matplotlib loads only when drawing."""

import contextlib
import io
import itertools
import math
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from netcfg.errors import NetcfgError
from netcfg.files import check_writable, write_atomically
from netcfg.render.search import draw_effects
from netcfg.render.text import printable
from netcfg.results.model import Result, SizeResult
from netcfg.results.summary import describe_run, describe_settings, notable_points
from netcfg.units import format_duration, format_number, format_size

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FORMATS = {".png": "png", ".svg": "svg"}
# Okabe and Ito's colours, which stay apart for colour-blind readers; markers tell the rest apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")
_MARKERS = "osD^v"
_MOST_SERIES = 24
_MOST_TICKS = 7

# A size's value, and the two ends of its interval.
_Interval = tuple[float, float | None, float | None]


class _Series(NamedTuple):
    label: str
    sizes: list[SizeResult]


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise NetcfgError(f"Cannot tell the plot's format from {path}.", "End it in .png or .svg.")
    check_writable(path)


def save_plot(results: Sequence[Result], path: Path, names: Sequence[str] = ()) -> None:
    """Bandwidth against size, beside time or a search's gains. `names` tell results apart."""
    search = results[0].search if len(results) == 1 else None
    panels = (
        (draw_gains, draw_bandwidth) if search and search.effects else (draw_bandwidth, draw_time)
    )
    save_figure(lambda: size_figure(results, names, panels), path)


def save_figure(draw: Callable[[], "Figure"], path: Path) -> None:
    check_plot_path(path)
    write_atomically(path, picture(draw, _FORMATS[path.suffix.lower()]))


def picture(draw: Callable[[], "Figure"], file_format: str) -> bytes:
    """Draws with matplotlib's defaults, except that a `$` in a label is not TeX."""
    with _style():
        content = io.BytesIO()
        metadata = {"Date": None, "Creator": None} if file_format == "svg" else None
        draw().savefig(content, format=file_format, dpi=140, metadata=metadata)
    return content.getvalue()


@contextlib.contextmanager
def _style() -> Iterator[None]:
    import matplotlib

    with warnings.catch_warnings(), matplotlib.rc_context():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        matplotlib.rcdefaults()  # A user's matplotlibrc may ask for TeX.
        matplotlib.rcParams["text.parse_math"] = False
        matplotlib.rcParams["svg.hashsalt"] = "netcfg"  # The same data gives the same file.
        yield


def size_figure(
    results: Sequence[Result],
    names: Sequence[str],
    panels: Sequence[Callable[["Axes", Sequence[Result], Sequence[str]], None]],
) -> "Figure":
    """The panels side by side, under a title that says what was measured and over what."""
    from matplotlib.figure import Figure

    series = _series(results, names) if panels[-1] is not draw_gains else []
    labels = [shorten(one.label) for one in series] if len(series) > 1 else []
    width = 5 * len(panels)
    columns = max(1, min(len(labels), int(width * 11 / (max(map(len, labels), default=0) + 8))))
    rows = math.ceil(len(labels) / columns)
    figure = Figure((width, 3.7 + 0.22 * rows), layout="constrained")
    for position, draw in enumerate(panels):
        axes = figure.add_subplot(1, len(panels), position + 1)
        draw(axes, results, names)
    title = "; ".join(dict.fromkeys(map(describe_run, results)))
    figure.suptitle(textwrap.fill(printable(title), 12 * width, max_lines=3), fontsize=10)
    if labels:
        handles = [container[0] for container in axes.containers]
        figure.legend(handles, labels, loc="lower center", ncols=columns, frameon=False, fontsize=9)
        legend_share = 0.22 * (rows + 0.6) / figure.get_figheight()
        figure.set_layout_engine("constrained", rect=(0, legend_share, 1, 1 - legend_share))
    return figure


def draw_gains(axes: "Axes", results: Sequence[Result], names: Sequence[str]) -> None:
    draw_effects(axes, results[0])


def draw_bandwidth(axes: "Axes", results: Sequence[Result], names: Sequence[str]) -> None:
    series = _series(results, names)
    _draw_series(
        axes, series, lambda size: (size.busbw_gbs, size.busbw_low_gbs, size.busbw_high_gbs)
    )
    has_intervals = any(size.busbw_low_gbs for one in series for size in one.sizes)
    axes.set_ylabel("Bus bandwidth, GB/s" + (" (95% intervals)" if has_intervals else ""))
    ceilings = {item.ceiling_gbs for result in results for item in result.assessments}
    ceiling = ceilings.pop() if len(ceilings) == 1 else None
    if ceiling:
        axes.axhline(ceiling, color="#666666", linestyle="--", linewidth=1)
        label = f" ports allow {format_number(ceiling)} GB/s"
        axes.text(0, ceiling, label, transform=axes.get_yaxis_transform(), va="bottom", fontsize=9)
    # Two launches give an interval so wide that it would flatten everything else.
    highest = max((size.busbw_gbs for one in series for size in one.sizes), default=0)
    limit = max(2 * highest, ceiling or 0, 1e-3)
    axes.set_ylim(0, min(axes.get_ylim()[1], limit) * 1.08)


def draw_time(axes: "Axes", results: Sequence[Result], names: Sequence[str]) -> None:
    axes.set_yscale("log")
    _draw_series(axes, _series(results, names), _time_interval)
    axes.set_ylabel("Time of one operation")
    low, high = axes.get_ylim()
    axes.yaxis.set_major_formatter(lambda time_us, _: format_duration(time_us / 1e6))
    if high < 30 * low:  # Powers of ten alone would leave the axis bare.
        from matplotlib.ticker import LogLocator

        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 4 * low else "all"))
    axes.yaxis.set_minor_formatter("")


def _time_interval(size: SizeResult) -> _Interval:
    if not size.busbw_low_gbs or not size.busbw_high_gbs:
        return size.time_us, None, None
    product = size.time_us * size.busbw_gbs
    return size.time_us, product / size.busbw_high_gbs, product / size.busbw_low_gbs


def _draw_series(
    axes: "Axes", series: list[_Series], read: Callable[[SizeResult], _Interval]
) -> None:
    all_sizes = sorted({size.bytes for one in series for size in one.sizes})
    span = all_sizes[-1] / all_sizes[0] if all_sizes else 1
    styles = zip(itertools.cycle(COLOURS), itertools.cycle(_MARKERS), series, strict=False)
    for position, (colour, marker, one) in enumerate(styles):
        # Each series is shifted a little, so that its intervals do not hide the others'.
        aside = max(span, 2) ** (0.04 * (position - (len(series) - 1) / 2) / len(series))
        readings = [read(size) for size in one.sizes]
        axes.errorbar(
            [size.bytes * aside for size in one.sizes],
            [value for value, _, _ in readings],
            yerr=[
                [max(value - (low or value), 0) for value, low, _ in readings],
                [max((high or value) - value, 0) for value, _, high in readings],
            ],
            color=colour,
            marker=marker,
            markersize=4,
            linewidth=1.4,
            elinewidth=0.9,
        )
    if not series:
        axes.text(0.5, 0.5, "Nothing was measured", transform=axes.transAxes, ha="center")
    size_axis(axes, all_sizes)


def size_axis(axes: "Axes", all_sizes: Sequence[int]) -> None:
    axes.set_xscale("log", base=2)
    span = all_sizes[-1] / all_sizes[0] if all_sizes else 1
    if len(all_sizes) == 1:
        axes.set_xlim(all_sizes[0] / 1.2, all_sizes[0] * 1.2)
    ticks = list(all_sizes[-1:])
    for size in reversed(all_sizes):  # From the largest, with room between the labels.
        if ticks[-1] / size > span ** (1 / _MOST_TICKS):
            ticks.append(size)
    axes.set_xticks(ticks, [format_size(tick) for tick in ticks], fontsize=9)
    axes.set_xticks([], minor=True)
    axes.set_xlabel("Message size")
    axes.grid(color="#e5e5e5")
    axes.spines[["top", "right"]].set_visible(False)


def _series(results: Sequence[Result], names: Sequence[str]) -> list[_Series]:
    series = []
    several_ops = len({result.op for result in results}) > 1
    for result, name in itertools.zip_longest(results, names if len(set(names)) > 1 else ()):
        for point in notable_points(result):
            settings = describe_settings(point.settings) if point.settings or result.plan else ""
            if result.search and point.settings:  # Its changes are too many for a legend.
                settings = "tuned" if result.verdict.best else "candidate"
            by_op: dict[str | None, list[SizeResult]] = {}
            for size in sorted(point.sizes, key=lambda size: size.bytes):
                if size.bytes > 0 and size.time_us > 0:
                    by_op.setdefault(size.op or (result.op if several_ops else None), []).append(
                        size
                    )
            for op, sizes in by_op.items():
                series.append(_Series(" ".join(filter(None, (name, op, settings))), sizes))
    return series[:_MOST_SERIES]


def shorten(label: str, most: int = 48) -> str:
    label = printable(label)
    return label if len(label) <= most else f"{label[: most // 2]}...{label[3 - most // 2 :]}"
