"""The answer of a search. Only its confirming launches can name a winner."""

from netcfg.results.model import OK, Plan, Result, Search, Verdict
from netcfg.results.summary import describe_gain, describe_settings
from netcfg.sweep import verdict as grid
from netcfg.sweep.relevance import idle_axes, why_no_effect
from netcfg.sweep.scoring import WORTHWHILE_RATIO, large_sizes
from netcfg.units import counted, listed

# With fewer, an interval is too wide to confirm anything.
FEWEST_PAIRS = 3

_KEEP = "Keep the current settings"


def judge_search(result: Result, plan: Plan, search: Search) -> Verdict:
    verdict = Verdict(sizes=[] if plan.workload else large_sizes(plan))
    pair = result.confirmation
    points = (pair.candidate, pair.baseline) if pair else ()
    failed = any(point.launches and point.status != OK for point in points)
    pairs = min((len(point.launches) for point in points), default=0)
    if obstacle := _obstacle(result):
        verdict.reason = obstacle
    elif not result.complete:
        verdict.reason = f"No verdict: the search has not finished. {_so_far(result, search)}"
    elif pair and (failed or pairs >= FEWEST_PAIRS):
        grid.judge_confirmation(verdict, result, plan, pair, _KEEP)
    elif search.candidate:
        verdict.reason = (
            f"No winner: the budget ended too soon. {_so_far(result, search)} To confirm it, add "
            "--resume and a larger --budget."
        )
    else:
        verdict.reason = f"{_KEEP}: {_why_none_won(result, search)}"
    if search.values_ruled_out:
        verdict.reason += (
            " Not judged, since a launch with them failed or gave wrong data: "
            f"{listed(search.values_ruled_out, 8)}."
        )
    for name in search.not_searched:
        verdict.reason += f" {grid.chosen_by_outage(name)}"
    verdict.reason += grid.backend_caveat(result)
    return verdict


def _obstacle(result: Result) -> str | None:
    first = grid.baseline_of(result).launches[:1]
    if not first and result.complete:
        return "No winner: nothing was measured."
    if first and first[0].status != OK:
        return "No winner: the baseline failed, so there is nothing to compare with."
    if first and all(idle_axes(result)):
        nothing_given = "no value was given that the baseline lacks and that speed can choose."
        return f"No winner: {' '.join(why_no_effect(result)) or nothing_given}"
    return None


def _so_far(result: Result, search: Search) -> str:
    launches = _launches(result)
    if not search.candidate:
        return f"After {launches}, no change looks faster."
    name, gain = describe_settings(search.candidate.settings), describe_gain(search.candidate)
    return f"After {launches}, {name} looks best, at {gain}. That is not confirmed."


def _why_none_won(result: Result, search: Search) -> str:
    if search.values_ruled_out and not search.effects and not search.values_not_tried:
        return "no change could be measured."
    reason = f"no change was measurably faster in {_launches(result)}."
    if search.values_not_tried:
        untried = counted(search.values_not_tried, "value")
        return f"{reason} The budget left {untried} untried; give a larger --budget."
    if search.gain_left and search.gain_left >= WORTHWHILE_RATIO:
        hidden = f"{search.gain_left - 1:.0%}"
        return f"{reason} The noise could hide a gain of {hidden}; a larger --budget narrows that."
    return reason


def _launches(result: Result) -> str:
    return counted(sum(len(point.launches) for point in result.all_points()), "launch", "launches")
