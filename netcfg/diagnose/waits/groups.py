"""Joins the ranks' dumps into process groups, and finds out who belongs to each."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from netcfg.logs.dumps.collection import Dumps
from netcfg.logs.dumps.flight_recorder import MAX_RANKS, Dump, Kind

Integers = NDArray[np.int64]
DEFAULT_GROUP = "the default group"


@dataclass
class Series:
    """One rank's collectives in one group: their numbers, rising, and their places in its dump."""

    dump: Dump
    numbers: Integers
    indexes: Integers
    sample: Kind

    @property
    def entered(self) -> int:
        return int(self.numbers[-1]) if len(self.numbers) else 0

    @property
    def ends_dump(self) -> bool:
        """Whether the rank made no call after its last collective in this group."""
        return len(self.dump.numbers) - 1 in self.indexes[-1:]

    @property
    def oldest_unfinished(self) -> int | None:
        """The place of a collective, a send or a receive."""
        group = self.sample.group
        return next((i for i in self.dump.unfinished if self.dump.kind(i).group == group), None)

    def index_of(self, number: int) -> int:
        """The place of that call, or of the nearest one that the buffer still has."""
        place = min(int(np.searchsorted(self.numbers, number)), len(self.numbers) - 1)
        return int(self.indexes[place])


@dataclass(eq=False)
class Group:
    name: str
    members: tuple[int, ...]
    inferred: bool  # From who made calls in it, so a rank that made none may be left out.
    series: dict[int, Series] = field(default_factory=dict)

    def shared_calls(self) -> tuple[Integers, dict[int, Integers]]:
        """The numbers that every member's buffer has, and each member's indexes of them."""
        recorded = {rank: one for rank, one in self.series.items() if len(one.numbers)}
        numbers = next((one.numbers for one in recorded.values()), np.empty(0, np.int64))
        for one in recorded.values():
            if not np.array_equal(numbers, one.numbers):
                numbers = np.intersect1d(numbers, one.numbers, assume_unique=True)
        return numbers, {
            rank: one.indexes[np.searchsorted(one.numbers, numbers)]
            for rank, one in recorded.items()
        }


def column(values: object) -> Integers:
    """A dump's column, without a copy."""
    return np.asarray(values, dtype=np.int64)


def join_groups(dumps: Dumps) -> tuple[list[Group], int]:
    """The groups, and the number of ranks that the job has at least."""
    watched = _watched_members(dumps)
    groups: dict[tuple[str, str, tuple[int, ...]], Group] = {}
    listed: dict[int, tuple[int, ...]] = {}
    for rank, own in sorted(dumps.by_rank.items()):
        for dump in own:
            listed |= {id(members): members for members in dump.members.values()}
            for series in _series_of(dump):
                kind = series.sample
                members = dump.members.get(kind.group) or watched.get((rank, kind.group), ())
                members = members if rank in members else ()
                # Groups that were split from one parent can share a name.
                key = (kind.backend, kind.group, members)
                group = groups.setdefault(key, Group(_title(kind), members, inferred=not members))
                group.series[rank] = series
    size = max(
        dumps.watched.world_size if dumps.watched else 0,
        max(dumps.by_rank, default=-1) + 1,
        *(max(members, default=-1) + 1 for members in listed.values()),
        *(_size_by_shape(group) for group in groups.values() if group.name == DEFAULT_GROUP),
    )
    found = list(groups.values())
    size = _infer_members(found, min(size, MAX_RANKS), dumps)
    repeated = Counter(group.name for group in found)
    for group in found:
        if repeated[group.name] > 1:
            backend = next(iter(group.series.values())).sample.backend
            group.name += f" [{backend}, from rank {group.members[0]}]"
    return found, size


def _watched_members(dumps: Dumps) -> dict[tuple[int, str], tuple[int, ...]]:
    found = {}
    shared: dict[tuple[tuple[int, int, int], ...], tuple[int, ...]] = {}
    for node in dumps.watched.nodes if dumps.watched else ():
        for seen in node.ranks:
            for name, runs in seen.groups.items():
                if (key := tuple(runs)) not in shared:
                    spans = (range(start, stop, step or 1)[:MAX_RANKS] for start, stop, step in key)
                    shared[key] = tuple(rank for span in spans for rank in span)
                found[seen.rank or 0, name] = shared[key]
    return found


def _series_of(dump: Dump) -> list[Series]:
    samples = {kind.group: kind for kind in dump.kinds}
    places = {name: place for place, name in enumerate(samples)}
    kinds = column(dump.kind_indexes)
    group_of = column([places[kind.group] for kind in dump.kinds])[kinds]
    collective = column([kind.peer is None for kind in dump.kinds])[kinds] > 0
    # An entry closes each batch. After sends and receives, it is no collective either.
    closes = column([kind.operation == "coalesced" for kind in dump.kinds])[kinds] > 0
    collective[1:] &= ~closes[1:] | collective[:-1]
    found = []
    for name, sample in samples.items():
        indexes = np.flatnonzero(collective & (group_of == places[name]))
        numbers = column(dump.numbers)[indexes]
        # A group that is made again counts from the start, and a batch repeats one number.
        restarts = np.flatnonzero(np.diff(numbers) < 0)
        kept = np.diff(numbers, append=-1) != 0
        kept[: restarts[-1] + 1 if len(restarts) else 0] = False
        found.append(Series(dump, numbers[kept], indexes[kept], sample))
    return found


def _title(kind: Kind) -> str:
    if kind.description == "default_pg" or (kind.group == "0" and not kind.description):
        return DEFAULT_GROUP
    name = kind.group[:8]  # It may be a long hash.
    return f"group {name} ({kind.description})" if kind.description else f"group {name}"


def tell_job_size(groups: list[Group]) -> bool:
    """Where they do not, a last rank that has no dump can go unnoticed."""
    return any(not group.inferred or _size_by_shape(group) for group in groups)


def _size_by_shape(group: Group) -> int:
    series = next(iter(group.series.values()))
    return max(
        (
            kind.output_rows
            for kind in series.dump.kinds
            if (kind.backend, kind.group, kind.operation) == ("gloo", "0", "all_gather")
            and kind.output_rows * kind.input_elements == kind.output_elements
        ),
        default=0,
    )


def _infer_members(groups: list[Group], size: int, dumps: Dumps) -> int:
    """Gloo lists no members, and a rank that has no dump or never called leaves no trace.

    A group that is smaller than others of its sort, or that waits with one member, lacks somebody.
    """
    inferred = [group for group in groups if group.inferred]
    usual_size: dict[int, int] = defaultdict(int)
    for group in inferred:
        for series in group.series.values():
            usual_size[series.sample.local_id] = max(
                usual_size[series.sample.local_id], len(group.series)
            )
    subgroups = [group for group in inferred if group.name != DEFAULT_GROUP]
    short = [
        group
        for group in subgroups
        if all(len(group.series) < usual_size[s.sample.local_id] for s in group.series.values())
    ]
    waiting = [group for group in subgroups if _has_unfinished(group)]
    short += [group for group in waiting if len(group.series) == 1 and group not in short]
    busy = {rank for rank, own in dumps.by_rank.items() if any(one.unfinished for one in own)}
    idle = dumps.by_rank.keys() - busy
    wrapped = {rank for rank, own in dumps.by_rank.items() if any(one.wrapped for one in own)}
    missing = set(range(size)) - dumps.by_rank.keys()
    lone_callers = {rank for group in short if group in waiting for rank in group.series}
    if not missing and _last_rank_is_missing(short, dumps):
        missing, size = {size}, size + 1
    for group in inferred:
        members = set(group.series)
        if group.name == DEFAULT_GROUP:
            members = set(range(size))
        elif group in short and missing:
            members |= missing
        elif group in waiting and len({series.entered for series in group.series.values()}) == 1:
            guessed = idle or (lone_callers if group in short else set())
            # A member of a group that has finished calls has them too, unless they are overwritten.
            members |= guessed & wrapped if _has_finished(group) else guessed
        group.members = tuple(sorted(members))
    return size


def _has_unfinished(group: Group) -> bool:
    return any(series.oldest_unfinished is not None for series in group.series.values())


def _has_finished(group: Group) -> bool:
    return any(
        len(series.indexes) and series.indexes[0] not in series.dump.unfinished
        for series in group.series.values()
    )


def _stopped_after_earlier_calls(series: Series) -> bool:
    """At its first call, a group also looks small for a member that has a dump and stays away."""
    return len(series.numbers) > 1 and (series.ends_dump or series.oldest_unfinished is not None)


def _last_rank_is_missing(short: list[Group], dumps: Dumps) -> bool:
    """Smaller groups lack a rank if one made many calls alone, or all stopped in unlike sorts."""
    listed = any(any(one.members.values()) for own in dumps.by_rank.values() for one in own)
    alone = [
        series for group in short if len(group.series) == 1 for series in group.series.values()
    ]
    stopped_in = {
        next(iter(group.series.values())).sample.local_id
        for group in short
        if all(map(_stopped_after_earlier_calls, group.series.values()))
    }
    return not listed and (sum(len(one.numbers) > 1 for one in alone) > 1 or len(stopped_in) > 1)
