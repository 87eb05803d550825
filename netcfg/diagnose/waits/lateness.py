"""How late each rank comes to each call, and how much of that is its own doing.

A rank that waited for a straggler in one group comes late to the next. So a rank is charged only
with the lateness that it added itself: by working longer than the others between their calls.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from netcfg.diagnose.waits.groups import Group, Integers, column
from netcfg.logs.dumps.flight_recorder import Dump

_FEW_MEMBERS = 8
_UNKNOWN = -1


@dataclass
class Timeline:
    """One entry for each call in a rank's dump, in nanoseconds on the common clock."""

    dump: Dump
    entered: Integers
    released: Integers  # When the last member entered, or 0.
    work: Integers  # Since the previous call let it go.
    late: Integers
    charged: Integers
    unexplained: Integers  # Lateness after work that cannot be compared with the others'.

    def usual_gaps(self) -> Integers:
        """The time before each call, less the waits and its own delays."""
        work = self.work[1:] - np.maximum(self.charged[1:], 0)
        return column(np.where(self.work[1:] == _UNKNOWN, np.diff(self.entered), work))


_Calls = list[tuple[Timeline, Integers]]  # Each member's indexes of a group's calls.


def timelines(groups: list[Group], ahead_ns: Mapping[int, int]) -> dict[int, Timeline]:
    lines: dict[int, Timeline] = {}
    for rank, dump in _main_dumps(groups).items():
        entered = column(dump.created_ns) - ahead_ns.get(rank, 0)
        lines[rank] = Timeline(dump, entered, *np.zeros((5, len(entered)), dtype=np.int64))
    shared = list(_shared_calls(groups, lines))
    for calls in shared:
        entries = np.stack([line.entered[indexes] for line, indexes in calls])
        last = entries.max(axis=0)
        for (line, indexes), late in zip(calls, _against_others(entries), strict=True):
            line.released[indexes], line.late[indexes] = last, late
    for line in lines.values():
        line.work[:] = _work_before(line)
    for calls in shared:
        _charge(calls)
    for calls in sorted(shared, key=lambda calls: (-len(calls[0][1]), len(calls))):
        _charge_for_other_groups(calls)
    return lines


def _main_dumps(groups: list[Group]) -> dict[int, Dump]:
    """A job on NCCL often has a gloo group too, for a few calls."""
    dumps = [(rank, series.dump) for group in groups for rank, series in group.series.items()]
    return dict(sorted(dumps, key=lambda pair: len(pair[1].numbers)))


def _shared_calls(groups: list[Group], lines: Mapping[int, Timeline]) -> Iterator[_Calls]:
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


def _work_before(line: Timeline) -> Integers:
    """After a send or receive, work cannot be told from waiting."""
    released, previous, entered = line.released[:-1], line.entered[:-1], line.entered[1:]
    ready = np.where(entered >= released, released, previous)
    is_known = (released > 0) & (not line.dump.omits_sends)
    return np.concatenate([[_UNKNOWN], np.where(is_known, entered - ready, _UNKNOWN)])


def _charge(calls: _Calls) -> None:
    work = np.stack([line.work[indexes] for line, indexes in calls])
    known = (work >= 0).all(axis=0)
    for (line, indexes), extra in zip(calls, _against_others(work), strict=True):
        line.charged[indexes] = known * common_part(line.late[indexes], extra)
        line.unexplained[indexes[1:]] = (~known * line.late[indexes])[1:]


def _charge_for_other_groups(calls: _Calls) -> None:
    """Ranks that are slow together, as on one host, are late only where they meet the rest."""
    counts = np.stack([np.diff(indexes) for _, indexes in calls])
    if not (counts > 1).any():
        return

    def since_last_call(values: Integers, indexes: Integers) -> Integers:
        return np.diff(np.cumsum(values)[indexes])

    gaps = np.stack([since_last_call(column(line.work < 0), own) for line, own in calls])
    work = np.stack([since_last_call(line.work, own) for line, own in calls])
    comparable = (counts == counts[0]).all(axis=0) & ~gaps.any(axis=0)
    for (line, indexes), extra in zip(calls, _against_others(work), strict=True):
        later = indexes[1:]
        rest = line.late[later] - line.charged[later]
        uncharged = extra - since_last_call(line.charged, indexes)
        line.charged[later] += comparable * common_part(rest, uncharged)
        line.unexplained[later] = ~comparable * rest


def common_part(late: Integers, extra: Integers) -> Integers:
    """Being early counts too, so that chance cancels out."""
    smaller = np.sign(late) * np.minimum(np.abs(late), np.abs(extra))
    return column(np.where(np.sign(late) == np.sign(extra), smaller, 0))
