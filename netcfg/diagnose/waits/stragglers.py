"""The ranks that the others keep waiting for, and those that cannot be cleared of it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from netcfg.diagnose.waits.clocks import carries_over
from netcfg.diagnose.waits.groups import Group, Integers, column
from netcfg.diagnose.waits.lateness import Timeline, common_part, timelines
from netcfg.diagnose.waits.steps import FEWEST_STEPS, step_lengths
from netcfg.results.statistics import t_critical

AMPLE_STEPS = 16  # Below this, only a very regular delay is beyond chance.
_LEAST_SHARE = 0.04  # Of the job's time.
_LEAST_RECENT_SHARE = 0.2  # Other work on a host can cost less than this for a while.
_LEAST_DOUBT = 0.08  # A job is cleared only if no rank can cost this share.
_LEAST_NS = 2_000_000  # The scheduler of a busy host makes differences below this.
_LEAST_TOTAL_NS = 100_000_000  # And it can favour one process for a moment.
_SHORTEST_PAUSE_NS = 100_000_000
_FEWEST_PAUSES = 3
_RAREST_DELAY = 0.1  # Of the steps. What is rarer may well be a checkpoint.
_SLICES = 16
_FALSE_ALARMS = 0.002  # For each job.


@dataclass
class Straggler:
    rank: int
    share: float  # Of the time, for which the others wait.
    step_s: float
    group: Group  # Where it is latest.
    index: int  # Of such a call in its dump.
    is_recent: bool  # Only the latest steps show it.
    always_late: bool = False  # At every call alike, as it would also seem if its clock were ahead.


class Pauses(NamedTuple):
    """Long waits for one rank, though not in step after step."""

    rank: int
    times: int
    usual_s: float
    share: float
    group: Group
    call: int  # The index of such a call in its dump.


class Doubt(NamedTuple):
    share: float  # The most that the rank could cost.
    rank: int
    reason: Literal["noise", "unlike work", "early"]


@dataclass
class Pace:
    steps: int = 0
    stragglers: list[Straggler] = field(default_factory=list)  # The worst first.
    pauses: list[Pauses] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)


class _View(NamedTuple):
    """Some part of the record, cut into steps or slices."""

    bounds: Integers
    least_share: float = _LEAST_SHARE
    is_recent: bool = False
    has_slices: bool = False


def judge_pace(groups: list[Group], ahead_ns: Mapping[int, int]) -> Pace:
    lines = timelines(groups, ahead_ns)
    pace = Pace()
    if longest := max(lines.values(), key=lambda line: len(line.entered), default=None):
        pace.steps = (len(longest.entered) - 1) // step_lengths(longest)[-1]
    for rank, line in lines.items():
        if len(line.entered) <= FEWEST_STEPS:
            continue
        if share := _doubtful(line.unexplained.sum() / max(np.ptp(line.entered), 1), line):
            pace.doubts.append(Doubt(share, rank, "unlike work"))
        if share := _doubtful(-_repeated_share(line, np.arange(len(line.entered))), line):
            pace.doubts.append(Doubt(share, rank, "early"))
        if not _is_often_late(line):
            continue  # Most ranks leave here, which keeps a large job quick.
        _drop_carried_over(line)
        lengths = step_lengths(line)
        if straggler := _straggler(rank, line, lengths, groups, len(lines)):
            pace.stragglers.append(straggler)
        elif pauses := _pauses(rank, line, lengths[-1], groups):
            pace.pauses.append(pauses)
        elif share := _doubtful(_most_share(line, lengths[-1]), line):
            pace.doubts.append(Doubt(share, rank, "noise"))
    pace.stragglers.sort(key=lambda straggler: -straggler.share)
    slow = {straggler.rank for straggler in pace.stragglers}
    for straggler in pace.stragglers:
        straggler.always_late = _is_always_late(straggler, lines[straggler.rank], groups, slow)
    return pace


def _is_often_late(line: Timeline) -> bool:
    """In the whole record, in its newer half, or at its end."""
    lost = np.cumsum(np.maximum(line.charged[:0:-1], 0))
    shares = lost / np.maximum(line.entered[-1] - line.entered[-2::-1], 1)
    lately = shares[AMPLE_STEPS - 1 :].max(initial=0) >= _LEAST_RECENT_SHARE / 2
    return bool(lately or max(shares[-1], shares[len(shares) // 2]) >= _LEAST_SHARE / 2)


def _drop_carried_over(line: Timeline) -> None:
    """After a call that nobody waited for, only the growth of its lateness is new."""
    kinds, whole = column(line.dump.kind_indexes), line.charged.copy()
    dropped = []
    for kind in np.unique(kinds[line.charged > _LEAST_NS]):
        calls = np.flatnonzero(kinds[1:] == kind) + 1
        before = line.late[calls - 1]
        # A few calls at start-up, such as DDP's broadcasts, do not make a step of unlike calls.
        follows_others = np.count_nonzero(kinds[calls - 1] != kind) >= FEWEST_STEPS
        late = line.late[calls]
        if follows_others and np.median(before) > _LEAST_NS and carries_over(before, late):
            line.charged[calls] = common_part(late - before, line.charged[calls])
            dropped.append(calls)
    if dropped:
        # Chance can mimic carrying over, but the lateness must have begun somewhere.
        calls = max(dropped, key=lambda calls: np.quantile(whole[calls], 0.75))
        if not _has_origin(line, whole[calls]):
            line.charged[calls] = whole[calls]


def _has_origin(line: Timeline, delays: Integers) -> bool:
    """Whether its waits for others, and what it is still charged with, account for these delays."""
    usual_ns = max(np.quantile(delays, 0.75), 0)  # A cap, so that start-up does not decide.
    origins = np.maximum(line.released - line.entered, 0) + np.maximum(line.charged, 0)
    return bool(np.minimum(origins, usual_ns).sum() >= 0.6 * np.clip(delays, 0, usual_ns).sum())


def _typical_delay(line: Timeline) -> int:
    """Half of all that it is charged with comes in delays of this length or more."""
    delays = np.sort(np.maximum(line.charged, 0))
    return int(delays[np.searchsorted(np.cumsum(delays), delays.sum() / 2)])


def _straggler(
    rank: int, line: Timeline, lengths: list[int], groups: list[Group], rank_count: int
) -> Straggler | None:
    if (typical := _typical_delay(line)) < _LEAST_NS:
        return None
    views = [(length, view) for length in lengths[::-1] for view in _views(line, length)]
    for length, view in views:
        if share := _steady_share(line, view, _FALSE_ALARMS / rank_count / len(views)):
            first = view.bounds[0]
            delays = line.charged[first:]
            least = min(typical, np.median(delays[delays >= min(_LEAST_NS, delays.max())])) / 2
            late_calls = first + np.flatnonzero(delays >= least)
            step_ns = np.median(np.diff(line.entered[first::length]))
            if view.has_slices:  # The mean, since the steps differ.
                step_ns = np.ptp(line.entered) * length / len(line.entered)
            place = _usual_place(rank, line, late_calls, groups)
            return Straggler(rank, share, float(step_ns) / 1e9, *place, view.is_recent)
    return None


def _views(line: Timeline, length: int) -> Iterator[_View]:
    yield _View(ends := _step_ends(line, length))
    if len(ends) <= 1.5 * _SLICES:
        return
    lost, _ = _lost_and_spent(line, ends)
    # For a rank that is late in only some steps.
    if np.mean(lost >= _typical_delay(line) / 2) >= _RAREST_DELAY:
        yield _View(ends[np.linspace(0, len(ends) - 1, _SLICES + 1).astype(int)], has_slices=True)
    # For a rank that turned slow.
    yield _View(ends[len(ends) // 2 :], is_recent=True)
    steps = len(ends) // 4
    while steps >= AMPLE_STEPS:
        yield _View(ends[-steps - 1 :], _LEAST_RECENT_SHARE, is_recent=True)
        steps //= 2


def _steady_share(line: Timeline, view: _View, false_alarms: float) -> float:
    """The share of the time that it typically costs, or 0 unless it does so steadily."""
    lost, spent = _lost_and_spent(line, view.bounds)
    share = float(np.median(lost / np.maximum(spent, 1)))
    matters = share >= view.least_share and np.median(lost) * len(lost) >= _LEAST_TOTAL_NS
    is_steady = matters and _is_above_zero(lost - _LEAST_SHARE / 2 * spent, false_alarms)
    return min(share, 1) if is_steady else 0


def _pauses(rank: int, line: Timeline, length: int, groups: list[Group]) -> Pauses | None:
    usual_step_ns = length * float(np.median(line.usual_gaps()))
    least = max(_typical_delay(line) / 2, _SHORTEST_PAUSE_NS, usual_step_ns)
    calls = np.flatnonzero(line.charged >= least)
    # Less the like pauses of the others, for which it waited.
    net_ns = line.charged[np.abs(line.charged) >= least].sum()
    if len(calls) < _FEWEST_PAUSES or net_ns < _LEAST_DOUBT * np.ptp(line.entered):
        return None
    delays = line.charged[calls]
    usual_s, share = float(np.median(delays)) / 1e9, min(delays.sum() / np.ptp(line.entered), 1)
    return Pauses(rank, len(calls), usual_s, share, *_usual_place(rank, line, calls, groups))


def _usual_place(
    rank: int, line: Timeline, calls: Integers, groups: list[Group]
) -> tuple[Group, int]:
    kinds = column(line.dump.kind_indexes)
    usual_kind = np.bincount(kinds[calls], line.charged[calls]).argmax()
    index = int(np.flatnonzero(kinds == usual_kind)[-1])
    name = line.dump.kind(index).group
    group = next(
        group
        for group in groups
        if (own := group.series.get(rank)) and own.dump is line.dump and own.sample.group == name
    )
    return group, index


def _is_always_late(one: Straggler, line: Timeline, groups: list[Group], slow: set[int]) -> bool:
    """Groups of slow ranks alone do not count: their members may share the clock."""
    with_others = line.released > 0
    for group in groups:
        own = group.series.get(one.rank)
        if own and own.dump is line.dump and group is not one.group and group.series.keys() <= slow:
            with_others[own.indexes] = False
    return bool(np.quantile(line.late[with_others], 0.2) > one.share * one.step_s * 1e9 / 2)


def _most_share(line: Timeline, length: int) -> float:
    """About the upper end of a 95% interval for a typical step, or what all its delays cost."""
    lost, spent = _lost_and_spent(line, ends := _step_ends(line, length))
    shares = lost / np.maximum(spent, 1)
    shares = np.clip(shares, *np.quantile(shares, [0.1, 0.9]))  # Long pauses are counted apart.
    typical = shares.mean() + 2.5 * shares.std(ddof=1) / math.sqrt(len(shares))
    return max(float(typical), _repeated_share(line, ends))


def _repeated_share(line: Timeline, bounds: Integers) -> float:
    """What it costs, without the few extremes that start-up or a checkpoint makes."""
    lost, spent = _lost_and_spent(line, bounds)
    repeated = np.argsort(lost)[_FEWEST_PAUSES - 1 : 1 - _FEWEST_PAUSES]
    return float(lost[repeated].sum() / max(spent[repeated].sum(), 1))


def _doubtful(share: float, line: Timeline) -> float:
    matters = share >= _LEAST_DOUBT and share * np.ptp(line.entered) >= _LEAST_TOTAL_NS
    return min(share, 1) if matters else 0


def _step_ends(line: Timeline, length: int) -> Integers:
    calls = len(line.entered) - 1
    return np.arange(calls, -1, -length if calls // length >= FEWEST_STEPS else -1)[::-1]


def _lost_and_spent(line: Timeline, bounds: Integers) -> tuple[Integers, Integers]:
    return np.diff(np.cumsum(line.charged)[bounds]), np.diff(line.entered[bounds])


def _is_above_zero(delays_ns: NDArray[np.float64], false_alarms: float) -> bool:
    """By a sign test, which outliers do not upset, or by Student's, which needs fewer steps."""
    count, late = len(delays_ns), int(np.sum(delays_ns > 0))
    if count < FEWEST_STEPS:
        return False
    by_chance = sum(math.comb(count, times) for times in range(late, count + 1)) / 2**count
    # A scheduler hands out time in equal slices, so a few delays can be alike by chance.
    spread_ns = max(float(np.std(delays_ns, ddof=1)), _LEAST_NS)
    t = float(np.mean(delays_ns)) / spread_ns * math.sqrt(count)
    return by_chance < false_alarms / 2 or t > t_critical(1 - false_alarms, count - 1)
