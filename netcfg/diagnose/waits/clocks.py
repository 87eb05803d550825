"""How far each rank's clock is ahead, where nobody measured it.

No rank leaves a collective before the last one has entered. That bounds the difference between
two clocks. Neighbours whose bounds allow it are taken to share a clock.
"""

import statistics
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from netcfg.diagnose.waits.groups import Group, Integers, column
from netcfg.logs.dumps.flight_recorder import Dump

_SLACK_NS = 200_000
_FEWEST_CALLS = 5


class _Pair(NamedTuple):
    """How far the second rank's clock is ahead of the first's."""

    first: int
    second: int
    usual_ns: int  # Between their entries, which is the clocks' difference plus any lateness.
    least_ns: int
    most_ns: int
    may_agree: bool
    doubt_ns: int  # How much of `usual_ns` could be lateness.


def estimate_clocks(groups: list[Group], hosts: Mapping[int, str]) -> dict[int, int]:
    pairs = [pair for group in groups for pair in _neighbours(group)]
    pairs.sort(key=lambda pair: pair.doubt_ns)
    ranks = {rank for group in groups for rank in group.series}
    together = {rank: {rank} for rank in ranks}  # The ranks whose clocks are known to each other.
    on_host: dict[str, int] = {}
    for rank in ranks & hosts.keys():
        _join(together, on_host.setdefault(hosts[rank], rank), rank)
    differs_from: dict[int, set[int]] = defaultdict(set)
    for pair in pairs:
        if not pair.may_agree:
            differs_from[pair.first].add(pair.second)
            differs_from[pair.second].add(pair.first)
    for pair in pairs:
        smaller, larger = sorted([together[pair.first], together[pair.second]], key=len)
        if smaller is not larger and not any(differs_from[rank] & larger for rank in smaller):
            _join(together, pair.first, pair.second)
    lateness = _lateness_on_one_clock(pairs, together)
    ahead_ns = dict.fromkeys(ranks, 0)
    for first, second, usual_ns, least_ns, most_ns, *_ in pairs:
        if together[first] is not together[second]:
            difference = min(max(usual_ns - lateness[second] + lateness[first], least_ns), most_ns)
            shift_ns = ahead_ns[first] + difference - ahead_ns[second]
            for rank in together[second]:
                ahead_ns[rank] += shift_ns
            _join(together, first, second)
    return ahead_ns


def with_own_clock(
    ranks: set[int], groups: list[Group], ahead_ns: dict[int, int]
) -> dict[int, int]:
    """The clocks, if these ranks only seem late, and are in truth as punctual as the rest."""
    for group in sorted(groups, key=lambda group: -len(group.series)):
        numbers, indexes = group.shared_calls()
        if len(numbers) and indexes.keys() & ranks and indexes.keys() - ranks:
            entries = {
                rank: column(group.series[rank].dump.created_ns)[own] - ahead_ns[rank]
                for rank, own in indexes.items()
            }
            first = next(iter(entries.values()))
            late = {rank: _quantile(own - first, 0.5) for rank, own in entries.items()}
            theirs = statistics.median_low(late[rank] for rank in late.keys() & ranks)
            others = statistics.median_low(late[rank] for rank in late.keys() - ranks)
            return ahead_ns | {rank: ahead_ns[rank] + theirs - others for rank in ranks}
    return ahead_ns


def _join(together: dict[int, set[int]], first: int, second: int) -> None:
    smaller, larger = sorted([together[first], together[second]], key=len)
    if smaller is not larger:
        larger |= smaller
        together |= dict.fromkeys(smaller, larger)


def _lateness_on_one_clock(pairs: list[_Pair], clock_of: dict[int, set[int]]) -> dict[int, int]:
    """How late each rank is against its neighbours on the same clock, if it is late against all."""
    against: dict[int, list[int]] = defaultdict(list)
    for pair in pairs:
        if clock_of[pair.first] is clock_of[pair.second]:
            against[pair.second].append(pair.usual_ns)
            against[pair.first].append(-pair.usual_ns)
    return {rank: max(min(against[rank], default=0), 0) for rank in clock_of}


class _Times(NamedTuple):
    entered: Integers
    next_entered: Integers
    left: Integers  # When the watchdog saw the call complete, or else when the next was made.
    kinds: Integers
    seen_complete: bool

    def only(self, calls: Integers) -> "_Times":
        entered, next_entered, left, kinds = (values[calls] for values in self[:4])
        return _Times(entered, next_entered, left, kinds, self.seen_complete)


def _neighbours(group: Group) -> list[_Pair]:
    numbers, indexes = group.shared_calls()
    if len(numbers) < 4:
        return []
    times = (
        (rank, _times(group.series[rank].dump, indexes[rank][:-1])) for rank in sorted(indexes)
    )
    return [
        _compare(first, second, one, other) for (first, one), (second, other) in pairwise(times)
    ]


def _times(dump: Dump, indexes: Integers) -> _Times:
    created, completed = column(dump.created_ns), column(dump.completed_ns)[indexes]
    entered = created[indexes]
    left = np.where(completed > 0, completed, created[indexes + 1])
    kinds = column(dump.kind_indexes)[indexes]
    return _Times(entered, created[indexes + 1], left, kinds, bool(completed.any()))


def _awaited_calls(one: _Times, other: _Times) -> Integers:
    """Where a dump does not say when a call ended, the next one shows it only if it was awaited."""
    apart, next_apart = other.entered - one.entered, other.next_entered - one.next_entered
    by_kind = (np.flatnonzero(one.kinds == kind) for kind in np.unique(one.kinds))
    awaited = [
        calls
        for calls in by_kind
        if len(calls) >= _FEWEST_CALLS and not carries_over(apart[calls], next_apart[calls])
    ]
    return np.sort(np.concatenate(awaited)) if awaited else np.arange(len(apart))


def _compare(first: int, second: int, one: _Times, other: _Times) -> _Pair:
    step_ns = _quantile(np.diff(one.entered), 0.98)
    if not one.seen_complete:
        calls = _awaited_calls(one, other)
        one, other = one.only(calls), other.only(calls)
    apart = other.entered - one.entered
    # Both leave a call together. The sooner the next call follows, the less a rank can be late.
    work = np.minimum(one.next_entered - one.entered, other.next_entered - other.entered)
    doubt = max(_quantile(work, 0.2), 0)
    usual = _quantile((other.next_entered - one.next_entered)[work <= 1.2 * doubt + _SLACK_NS], 0.5)
    too_late, too_early = other.entered - one.left, other.left - one.entered
    # Not the extremes: the sender of a broadcast may leave early.
    least, most = sorted([_quantile(too_late, 0.9), _quantile(too_early, 0.1)])
    may_agree = least <= _SLACK_NS and most >= -_SLACK_NS
    if not may_agree and abs(usual) < step_ns and not one.seen_complete:
        impossible = (too_late > 0) | (too_early < 0)
        may_agree = carries_over(apart[impossible], (other.left - one.left)[impossible])
    return _Pair(first, second, usual, least, most, may_agree, doubt)


def carries_over(lateness: Integers, next_lateness: Integers) -> bool:
    """Whether a rank that is later than usual for a call is later for the next one too.

    Then nobody waited in between, as with DDP's buckets, which are only queued.
    """
    if len(lateness) < _FEWEST_CALLS:
        return False
    earlier, later = np.array_split(np.argsort(lateness), 2)
    rise = _quantile(lateness[later], 0.5) - _quantile(lateness[earlier], 0.5)
    next_rise = _quantile(next_lateness[later], 0.5) - _quantile(next_lateness[earlier], 0.5)
    return next_rise > rise / 2 > 0


def _quantile(values: Integers, share: float) -> int:
    """numpy's own costs ten times as much on arrays of this size."""
    place = round(share * (len(values) - 1))
    return int(np.partition(values, place)[place])
