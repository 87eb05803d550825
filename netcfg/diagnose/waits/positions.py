"""Where each rank stands in each group, by its dump, by RAS reports or by its stack."""

import itertools
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from netcfg.diagnose.waits.groups import Group, Series, column
from netcfg.diagnose.waits.ranks import Ranks
from netcfg.diagnose.waits.steps import cycle_length
from netcfg.logs.dumps import ras, stacks
from netcfg.logs.dumps.collection import Dumps
from netcfg.logs.dumps.flight_recorder import MAX_RANKS, Dump
from netcfg.logs.progress import Call, Progress

# For the waits that only a stack shows, such as gloo's receives and NCCL's first connection.
UNRECORDED = "an unknown group"
# The sender of these can finish before the others have entered.
_ONE_WAY = ("broadcast", "reduce", "gather", "scatter", "coalesced")


@dataclass
class Positions:
    progress: list[Progress] = field(default_factory=list)
    members: dict[str, Collection[int]] = field(default_factory=dict)
    recorded: set[int] = field(default_factory=set)
    moving: bool = False  # The job ran on while the evidence was taken, so its waits are no hang.
    # Where each rank made the call that it waits in, or else its last one.
    call_stacks: dict[int, stacks.Stack] = field(default_factory=dict)


def from_dumps(dumps: Dumps, groups: list[Group], ranks: Ranks) -> Positions:
    positions = Positions(recorded=set(dumps.by_rank))
    for group in groups:
        positions.members[group.name] = group.members
        slowest = _slowest(group, dumps)
        gone = [rank for rank in group.members if rank not in dumps.by_rank]
        if dumps.watched:
            gone = [rank for rank in gone if ranks.states.get(rank) in ("killed", "lost")]
        passed = _last_call_passed(group)
        for rank, series in group.series.items():
            state = ranks.states.get(rank)
            index = series.oldest_unfinished
            if state != "running" and (failed := _never_joined(series, slowest)) is not None:
                positions.moving |= not dumps.watched and _ran_on(series, slowest)
                index = failed
            elif state == "cut off" or (
                gone and state not in ("running", "raised") and series.entered > passed
            ):
                index = _last_if_it_may_have_failed(series, state) if index is None else index
            positions.progress.append(_progress(rank, group, series, index))
            if index in series.dump.stacks:
                positions.call_stacks[rank] = series.dump.stacks[index]
    for rank, (dump, *_) in dumps.by_rank.items():
        positions.call_stacks.setdefault(rank, dump.stacks.get(len(dump.numbers) - 1, ()))
    positions.moving |= not dumps.watched and _only_just_entered(dumps)
    return positions


def _slowest(group: Group, dumps: Dumps) -> int:
    """The number of the last collective that every member with a dump has entered."""
    entered = [series.entered for series in group.series.values()]
    latest_ns = max(
        (one.dump.created_ns[one.indexes[-1]] for one in group.series.values() if one.entered),
        default=0,
    )
    for rank in group.members:
        if rank in dumps.by_rank and rank not in group.series:
            overwritten_ns = [dump.created_ns[0] for dump in dumps.by_rank[rank] if dump.wrapped]
            if not overwritten_ns:
                entered.append(0)
            elif max(overwritten_ns) < latest_ns:
                entered.append(max(entered) - 1)
    return min(entered)


def _last_call_passed(group: Group) -> int:
    """The number of the last collective after which a member went on, so all had entered it."""
    return max(
        (
            series.entered
            for series in group.series.values()
            if len(series.indexes)
            and not series.ends_dump
            and series.oldest_unfinished is None
            and series.dump.kind(int(series.indexes[-1])).operation not in _ONE_WAY
        ),
        default=-1,
    )


def _never_joined(series: Series, slowest: int) -> int | None:
    """A call that is marked as over though a member never entered: it failed or was aborted."""
    if series.entered <= slowest or not len(series.numbers):
        return None
    index = series.index_of(slowest + 1)
    one_way = series.dump.tells_success and series.dump.kind(index).operation in _ONE_WAY
    return None if one_way or index in series.dump.unfinished else index


def _ran_on(series: Series, slowest: int) -> bool:
    """Whether it is so far ahead that the slowest member's dump must simply be older."""
    if series.dump.tells_success:
        return series.dump.last_succeeded or bool(series.dump.unfinished)
    # A step's calls may all be queued, and all fail together.
    step = cycle_length(column(series.dump.kind_indexes)[series.indexes])
    return step is not None and series.entered - slowest > step


def _last_if_it_may_have_failed(series: Series, state: str | None) -> int | None:
    succeeded = series.dump.last_succeeded and state != "cut off"
    may_have = series.ends_dump and not (succeeded or series.dump.unfinished)
    return int(series.indexes[-1]) if may_have else None


def _progress(rank: int, group: Group, series: Series, index: int | None) -> Progress:
    if index is None:
        return Progress(rank, group.name, series.entered)
    dump = series.dump
    kind = dump.kind(index)
    if kind.peer is None:
        call = Call(dump.numbers[index], kind.operation)
    else:
        peer = group.members[kind.peer] if kind.peer < len(group.members) else kind.peer
        call = Call(0, kind.operation, peer)
    return Progress(rank, group.name, series.entered, call, dump.created_ns[index])


def _only_just_entered(dumps: Dumps) -> bool:
    """Whether the files were written before any open call had lasted longer than is usual."""
    waiting = [
        (dumps.written_ns[rank] - dump.created_ns[dump.unfinished[0]], dump)
        for rank, own in dumps.by_rank.items()
        for dump in own
        if dump.unfinished
    ]
    return bool(waiting) and all(0 <= age_ns < _usual_gap_ns(dump) for age_ns, dump in waiting)


def _usual_gap_ns(dump: Dump) -> float:
    gaps = np.diff(column(dump.created_ns))
    return 2 * float(np.quantile(gaps, 0.9)) if len(gaps) >= 10 else 0


def from_reports(reports: list[ras.Report], ranks: Ranks) -> Positions:
    """RAS counts launches, so a rank that is ahead of another is taken to wait for it."""
    latest = reports[-1]
    numbers = number_processes(latest, ranks)
    unnamed = itertools.count(-MAX_RANKS, -1)
    positions = Positions(moving=not stood_still(reports))
    for key, communicator in latest.communicators.items():
        name = f"communicator {key[:8]}"
        members = {}
        for local in range(min(communicator.size, MAX_RANKS)):
            if process := communicator.processes.get(local):
                members[local] = numbers[process]
            else:
                members[local] = local if communicator.size == latest.gpus else next(unnamed)
        counts = {
            members[local]: Counter(communicator.launched(local))
            for local in members.keys() - communicator.missing
        }
        positions.members[name] = list(members.values() if counts else ())
        common = Counter(
            {
                name: min((own[name] for own in counts.values()), default=0)
                for name in communicator.counts
            }
        )
        for rank, own in counts.items():
            ahead = "".join(list(own - common)[:1])
            call = Call(common.total() + 1, ahead) if ahead else None
            positions.progress.append(Progress(rank, name, own.total(), call))
    return positions


def stood_still(reports: list[ras.Report]) -> bool:
    """One report proves nothing: a healthy job's ranks are often a call apart."""
    if len(reports) < 2:
        return False
    before, after = reports[-2:]
    same_moment = bool(before.timestamp) and before.timestamp == after.timestamp
    return not same_moment and bool(after.counts()) and before.counts() == after.counts()


def number_processes(report: ras.Report, ranks: Ranks) -> dict[ras.Process, int]:
    """Global ranks: as watch saw them, or by a communicator that spans the whole job."""
    numbers: dict[ras.Process, int] = {}
    for communicator in sorted(report.communicators.values(), key=lambda one: -one.size):
        for local, process in communicator.processes.items():
            if process not in numbers:
                rank = local if communicator.size == report.gpus else ranks.with_pid(process.pid)
                numbers[process] = ranks.add(rank, process.pid, process.host)
    for process in sorted((report.dead | report.unresponsive) - numbers.keys()):
        numbers[process] = ranks.add(ranks.with_pid(process.pid), process.pid, process.host)
    return numbers


def add_waits_from_stacks(positions: Positions, ranks: Ranks, with_dump: Collection[int]) -> None:
    """A rank inside a call that nothing recorded waits for the ranks that are outside any."""
    waiting = {record.rank for record in positions.progress if record.waiting_in}
    alive = {
        rank: stack
        for rank, stack in ranks.stacks.items()
        if ranks.states.get(rank, "running") not in ("exited", "raised") and rank not in waiting
    }
    inside = {
        rank
        for rank, stack in alive.items()
        if stacks.in_collective(stack)
        or ranks.states.get(rank) == "cut off"
        or (rank not in with_dump and stacks.may_be_waiting(stack))
    }
    if not inside and not with_dump and not waiting:
        # With NCCL, ranks wait wherever they next read a result: most of them on the same line.
        for frame, count in Counter(stack[0] for stack in alive.values()).most_common(1):
            if len(alive) / 2 < count < len(alive) and "importlib" not in frame.filename:
                inside = {rank for rank, stack in alive.items() if stack[0] == frame}
    positions.progress += [
        Progress(rank, UNRECORDED, 0, Call(1, alive[rank][0].name)) for rank in inside
    ]
    positions.recorded |= ranks.stacks.keys()
    positions.members[UNRECORDED] = (ranks.stacks.keys() | ranks.states.keys()) - waiting - inside
