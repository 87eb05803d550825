"""What a search found out about each variable, as text and as a figure."""

import textwrap
from typing import TYPE_CHECKING

from netcfg.render import text
from netcfg.results.model import Comparison, Effect, Plan, Result
from netcfg.results.summary import describe_axis, describe_gain
from netcfg.sweep.relevance import idle_axes
from netcfg.units import counted, format_rough_duration, format_size, listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LONGEST_BAR = 10
_CHOSEN_COLOUR, _OTHER_COLOUR = "#d55e00", "#999999"


def search_report(result: Result) -> str:
    plan, search = result.plan, result.search
    if not plan or not search:
        return ""
    launches = sum(len(point.launches) for point in result.launched_points())
    legend = (
        f"{counted(launches, 'launch', 'launches')} in {format_rough_duration(search.spent_s)}."
    )
    mark, role = ("*", "chosen") if result.verdict.best else ("?", "not confirmed")
    if search.effects:
        legend += " Gains are the search's estimates, with 95% intervals"
        has_marks = any(effect.chosen for effect in search.effects)
        legend += f"; {mark} means {role}." if has_marks else "."
    idle = idle_axes(result)
    if search.built_in_axes and any(idle) and not all(idle):
        names = listed(axis.name for axis, reason in zip(plan.axes, idle, strict=True) if reason)
        legend += f" Left alone, since they cannot act here: {names}."
    workload = f"Workload: {describe_workload(plan)}. {search.workload_note}"
    return text.sections(
        text.paragraph(workload) if plan.workload else "",
        _effects_table(search.effects, mark),
        text.paragraph(legend),
    )


def describe_workload(plan: Plan) -> str:
    return ", ".join(
        f"{row.calls:.0f} x {row.op} of {format_size(row.bytes)}" for row in plan.workload
    )


def _effects_table(effects: list[Effect], mark: str) -> str:
    if not effects:
        return ""
    # At least 10%, so that noise does not fill the bar.
    largest = max(0.1, *(effect.ratio - 1 for effect in effects))
    rows = [
        (
            f"{mark if effect.chosen else ' '} {describe_axis(effect.name, effect.op)}",
            effect.value,
            describe_gain(Comparison({}, effect.ratio, effect.low, effect.high)),
            "#" * round(_LONGEST_BAR * (effect.ratio - 1) / largest),
        )
        for effect in effects
    ]
    return text.table(("  variable", "best value", "gain", ""), rows)


def draw_effects(axes: "Axes", result: Result) -> None:
    effects = result.search.effects if result.search else []
    colour = _CHOSEN_COLOUR if result.verdict.best else _OTHER_COLOUR
    places = range(len(effects))
    axes.barh(
        places,
        [100 * (effect.ratio - 1) for effect in effects],
        xerr=[
            [100 * max(effect.ratio - effect.low, 0) for effect in effects],
            [100 * max(effect.high - effect.ratio, 0) for effect in effects],
        ],
        height=0.6,
        color=[colour if effect.chosen else _OTHER_COLOUR for effect in effects],
        error_kw={"elinewidth": 0.9, "capsize": 2},
    )
    labels = (f"{describe_axis(effect.name, effect.op)} = {effect.value}" for effect in effects)
    axes.set_yticks(
        places,
        [textwrap.fill(text.printable(label), 34, max_lines=2) for label in labels],
        fontsize=8,
    )
    axes.set_ylim(max(len(effects), 4) - 0.5, -0.5)
    low, high = axes.get_xlim()
    axes.set_xlim(min(low, -2), max(high, 10))
    axes.axvline(0, color="#333333", linewidth=0.8)
    key = "Orange: chosen. Grey: left unchanged" if result.verdict.best else "No gain is confirmed"
    axes.set_xlabel(f"Estimated gain, % (95% intervals)\n{key}", fontsize=9)
    axes.set_axisbelow(True)
    axes.grid(axis="x", color="#e5e5e5")
    axes.spines[["top", "right"]].set_visible(False)
