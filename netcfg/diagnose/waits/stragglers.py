"""The ranks that the others keep waiting for.

A rank that waited for a straggler in one group comes late to the next. So a rank is charged only
with the lateness that it added itself, since the last member entered its previous collective.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from netcfg.diagnose.waits.clocks import carries_over
from netcfg.diagnose.waits.groups import Group, Integers, column
from netcfg.diagnose.waits.steps import FEWEST_STEPS, step_lengths
from netcfg.logs.dumps.flight_recorder import Dump
from netcfg.results.statistics import t_critical

AMPLE_STEPS = 16  # Below this, only a very regular delay is beyond chance.
_LEAST_SHARE = 0.04  # Of the job's time.
_LEAST_DOUBT = 0.08  # A job is cleared only if noise cannot hide this share.
_LEAST_NS = 2_000_000  # The scheduler of a busy host makes differences below this.
_LEAST_TOTAL_NS = 100_000_000  # And it can favour one process for a moment.
_SLICES = 16
_FALSE_ALARMS = 0.002  # For each job.
_FEW_MEMBERS = 8


@dataclass
class Straggler:
    rank: int
    share: float  # Of the time, for which the others wait.
    step_s: float
    group: Group  # Where it is latest.
    index: int  # Of such a call in its dump.
    always_late: bool  # At every call alike, as it would also seem if its clock were ahead.


class Lateness(NamedTuple):
    stragglers: list[Straggler]
    hidden_share: float  # What another rank could cost unseen in the noise, or 0 if that is little.


@dataclass
class _Timeline:
    """One entry for each call in a rank's dump, on the common clock."""

    dump: Dump
    entered: Integers
    released: Integers  # When the last member entered, or 0.
    late: Integers
    charged: Integers


def find_stragglers(groups: list[Group], ahead_ns: Mapping[int, int]) -> Lateness:
    lines: dict[int, _Timeline] = {}
    for rank, dump in _main_dumps(groups).items():
        entered = column(dump.created_ns) - ahead_ns.get(rank, 0)
        lines[rank] = _Timeline(dump, entered, *np.zeros((3, len(entered)), dtype=np.int64))
    shared = list(_shared_calls(groups, lines))
    for calls in shared:
        entries = np.stack([line.entered[indexes] for line, indexes in calls])
        last = entries.max(axis=0)
        for (line, indexes), late in zip(calls, _against_others(entries), strict=True):
            line.released[indexes], line.late[indexes] = last, late
    for calls in shared:
        _charge(calls)
    found, hidden_share = [], 0.0
    for rank, line in lines.items():
        if not _is_often_late(line):
            continue  # Most ranks leave here, which keeps a large job quick.
        _drop_carried_over(line)
        lengths = step_lengths(line.dump)
        if straggler := _judge(rank, line, lengths, groups, len(lines)):
            found.append(straggler)
        else:
            hidden_share = max(hidden_share, _hidden_share(line, lengths[-1]))
    return Lateness(sorted(found, key=lambda straggler: -straggler.share), hidden_share)


def _main_dumps(groups: list[Group]) -> dict[int, Dump]:
    """A job on NCCL often has a gloo group too, for a few calls."""
    dumps = [(rank, series.dump) for group in groups for rank, series in group.series.items()]
    return dict(sorted(dumps, key=lambda pair: len(pair[1].numbers)))


def _shared_calls(
    groups: list[Group], lines: Mapping[int, _Timeline]
) -> Iterator[list[tuple[_Timeline, Integers]]]:
    for group in groups:
        numbers, indexes = group.shared_calls()
        calls = [
            (lines[rank], own)
            for rank, own in indexes.items()
            if group.series[rank].dump is lines[rank].dump
        ]
        if len(calls) > 1 and len(numbers):
            yield calls


def _against_others(values: Integers) -> Integers:
    """Each row less the median of the other rows."""
    values = values - values[0]  # Nanoseconds since 1970 do not fit a float.
    if len(values) > _FEW_MEMBERS:
        return column(values - np.median(values, axis=0))
    others = (np.median(np.delete(values, row, axis=0), axis=0) for row in range(len(values)))
    return column(values - np.stack(list(others)))


def _charge(calls: list[tuple[_Timeline, Integers]]) -> None:
    work = np.stack([_work_before(line)[indexes] for line, indexes in calls])
    known = (work >= 0).all(axis=0)
    for (line, indexes), extra in zip(calls, _against_others(work), strict=True):
        late = line.late[indexes]
        # Being early counts too, so that chance cancels out.
        smaller = np.sign(late) * np.minimum(np.abs(late), np.abs(extra))
        line.charged[indexes] = np.where(known & (np.sign(late) == np.sign(extra)), smaller, 0)


def _work_before(line: _Timeline) -> Integers:
    """The time from the previous collective to each call, or -1 after a send or receive."""
    released, previous, entered = line.released[:-1], line.entered[:-1], line.entered[1:]
    ready = np.where(entered >= released, released, previous)
    return np.concatenate([[-1], np.where(released > 0, entered - ready, -1)])


def _is_often_late(line: _Timeline) -> bool:
    if len(line.entered) <= FEWEST_STEPS or line.charged.max() < _LEAST_NS:
        return False
    newer = len(line.entered) // 2
    lost_ns = np.maximum(line.charged[newer:], 0).sum()
    return bool(lost_ns >= _LEAST_SHARE / 2 * np.ptp(line.entered[newer:]))


def _drop_carried_over(line: _Timeline) -> None:
    kinds = column(line.dump.kind_indexes)
    for kind in np.unique(kinds[line.charged > _LEAST_NS]):
        calls = np.flatnonzero(kinds[1:] == kind) + 1
        before = line.late[calls - 1]
        # A few calls at start-up, such as DDP's broadcasts, do not make a step of unlike calls.
        follows_others = np.count_nonzero(kinds[calls - 1] != kind) >= FEWEST_STEPS
        if follows_others and np.median(before) > _LEAST_NS:
            line.charged[calls] *= not carries_over(before, line.late[calls])


def _judge(
    rank: int, line: _Timeline, lengths: list[int], groups: list[Group], rank_count: int
) -> Straggler | None:
    kinds = column(line.dump.kind_indexes)
    # Half of all that it is charged with comes in delays of this length or more.
    delays = np.sort(line.charged[line.charged > 0])
    if not len(delays) or (share := _steady_share(line, lengths, rank_count)) < _LEAST_SHARE:
        return None
    typical = delays[np.searchsorted(np.cumsum(delays), delays.sum() / 2)]
    if typical < _LEAST_NS:
        return None
    late_calls = np.flatnonzero(
        line.charged >= min(typical, np.median(delays[delays >= _LEAST_NS])) / 2
    )
    length = max(lengths[0], int(np.median(np.diff(late_calls, prepend=-1))))
    length = min(length, len(kinds) - 1)
    step_ns = np.median(line.entered[length:] - line.entered[:-length])
    usual_kind = np.bincount(kinds[late_calls]).argmax()
    index = int(np.flatnonzero(kinds == usual_kind)[-1])
    name = line.dump.kind(index).group
    group = next(
        group
        for group in groups
        if (own := group.series.get(rank)) and own.dump is line.dump and own.sample.group == name
    )
    always_late = np.quantile(line.late[line.released > 0], 0.2) > share * step_ns / 2
    return Straggler(rank, share, float(step_ns) / 1e9, group, index, bool(always_late))


def _steady_share(line: _Timeline, lengths: list[int], rank_count: int) -> float:
    """The share of the time that it typically costs, or 0 unless it does so steadily."""
    views = []
    for length in lengths:
        views.append(ends := _step_ends(line, length))
        if len(ends) > 1.5 * _SLICES:
            # For a rank that is late in only some steps, and for one that turned slow.
            slices = ends[np.linspace(0, len(ends) - 1, _SLICES + 1).astype(int)]
            views += [slices, ends[len(ends) // 2 :]]
    false_alarms = _FALSE_ALARMS / rank_count / len(views)
    for bounds in views:
        lost, spent = _lost_and_spent(line, bounds)
        share = float(np.median(lost / np.maximum(spent, 1)))
        matters = share >= _LEAST_SHARE and np.median(lost) * len(lost) >= _LEAST_TOTAL_NS
        if matters and _is_above_zero(lost - _LEAST_SHARE / 2 * spent, false_alarms):
            return min(share, 1)
    return 0


def _hidden_share(line: _Timeline, length: int) -> float:
    """The upper end of a 95% interval of its share in a typical step, if that is too much."""
    lost, spent = _lost_and_spent(line, _step_ends(line, length))
    # A rare long delay, as for a checkpoint, is no straggler's.
    shares = lost / np.maximum(spent, 1)
    shares = np.clip(shares, *np.quantile(shares, [0.1, 0.9]))
    most = float(shares.mean() + 2.5 * shares.std(ddof=1) / math.sqrt(len(shares)))
    return min(most, 1) if most >= _LEAST_DOUBT and most * spent.sum() >= _LEAST_TOTAL_NS else 0


def _step_ends(line: _Timeline, length: int) -> Integers:
    calls = len(line.entered) - 1
    return np.arange(calls, -1, -length if calls // length >= FEWEST_STEPS else -1)[::-1]


def _lost_and_spent(line: _Timeline, bounds: Integers) -> tuple[Integers, Integers]:
    return np.add.reduceat(line.charged[1:], bounds[:-1]), np.diff(line.entered[bounds])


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
