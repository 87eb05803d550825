"""From dumps, RAS reports and stacks to the rank at fault."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from netcfg.checks.counters import counter_findings
from netcfg.diagnose.waits import positions as positioning
from netcfg.diagnose.waits import wording
from netcfg.diagnose.waits.clocks import estimate_clocks, with_own_clock
from netcfg.diagnose.waits.graph import Graph, Wait, build_graph
from netcfg.diagnose.waits.groups import Group, Series, join_groups, tell_job_size
from netcfg.diagnose.waits.mismatch import (
    Mismatch,
    first_mismatch,
    has_odd_size,
    signature_of,
    times_made_so,
)
from netcfg.diagnose.waits.positions import UNRECORDED, Positions
from netcfg.diagnose.waits.ranks import Ranks
from netcfg.diagnose.waits.steps import FEWEST_STEPS
from netcfg.diagnose.waits.stragglers import AMPLE_STEPS, Pace, Straggler, judge_pace
from netcfg.diagnose.waits.table import GroupRow, Waits
from netcfg.diagnose.waits.wording import Scene
from netcfg.findings import Finding
from netcfg.logs.dumps.collection import Dumps
from netcfg.logs.dumps.ras import Report
from netcfg.units import counted, listed

_CAUSES = (
    "collective-deadlock",
    "collective-mismatch",
    "collective-stuck",
    "rank-absent",
    "rank-crashed",
    "rank-unresponsive",
)
# What logs alone say of a hang, and of their own gaps.
_SYMPTOMS = (
    *("peer-exited", "watchdog-rank-desync", "watchdog-timeout", "wait-timeout"),
    *("job-terminated", "unexplained-failure"),
)
_LOG_GAPS = ("log-incomplete", "no-nccl-output", "possible-hang")
_UNSEEN_BY_RAS = " RAS does not count sends, receives or replays of CUDA graphs."


@dataclass
class _Job:
    dumps: Dumps
    groups: list[Group]
    size: int
    reports: list[Report]  # Oldest first, all as text or all as JSON.
    scene: Scene

    @property
    def without_dump(self) -> list[int]:
        return sorted(set(range(self.size)) - self.dumps.by_rank.keys())


def analyse(
    dumps: Dumps, from_logs: list[Finding], hosts: Mapping[int, str]
) -> tuple[list[Finding], Waits]:
    """All the findings, with those `from_logs` that still stand. `hosts` is by the logs too."""
    job = _assemble(dumps, hosts)
    scene, watched = job.scene, dumps.watched
    mismatch = first_mismatch(job.groups)
    findings = [wording.mismatched(scene, mismatch)] if mismatch else []
    if watched and watched.occasion == "slow start":
        findings.append(wording.slow_start(scene, watched))
        if scene.graph.absent and watched.world_size:
            findings.append(wording.absent(scene, scene.graph.absent, from_stacks=False))
    elif not mismatch or mismatch.went_on:
        findings += filter(None, [_cause_of_hang(job)])
    slow, pace = _slow_rank(job)
    if slow and not mismatch:
        # After a hang it is only a remark, so that one rank stands out as the cause.
        findings += [] if any(found.severity != "info" for found in findings) else [slow]
    findings += _gaps(job, explained=bool(findings))
    findings = _merged(findings, from_logs)
    if watched:
        if watched.occasion == "failure" and not any(one.severity == "error" for one in findings):
            findings.append(wording.failed(scene, watched))
        findings += watched.earlier
        if watched.occasion in ("stall", "failure"):
            counters = {
                f"{node.host} {port}": rises
                for node in watched.nodes
                for port, rises in node.counters.items()
            }
            findings += counter_findings(counters)
    rows = _group_rows(scene.positions, scene.graph, mismatch)
    doubt = "" if slow else _doubt_of_pace(job, pace)
    cleared = not (slow or doubt or mismatch or scene.graph.waits or job.without_dump)
    return findings, Waits(_checked(job, doubt), rows, slow_ranks_ruled_out=cleared)


def _merged(own: list[Finding], from_logs: list[Finding]) -> list[Finding]:
    """In a hang the victims write the errors, so what the logs say of other ranks is dropped."""
    from_logs = [found for found in from_logs if found.id not in _LOG_GAPS]
    causes = [found for found in own if found.id in _CAUSES]
    if not causes:
        return from_logs + own
    if causes[0].id == "rank-crashed" and "collective-mismatch" in {one.id for one in from_logs}:
        return from_logs  # Gloo aborts the rank that receives the odd call.
    at_fault = {rank for found in causes for rank in found.ranks}
    # A rank's own traceback says more than that the others wait for it.
    crashes = [one for one in from_logs if one.id == "rank-crashed" and at_fault & {*one.ranks}]
    if crashes:
        own = crashes + [found for found in own if found.id != "rank-crashed"]
    kept = [
        found
        for found in from_logs
        if found.id not in (*_SYMPTOMS, "rank-crashed", *(cause.id for cause in causes))
        and at_fault.issuperset(found.ranks)
    ]
    return own + kept if at_fault else kept + own


def _assemble(dumps: Dumps, hosts: Mapping[int, str]) -> _Job:
    ranks = Ranks(dumps, hosts)
    groups, size = join_groups(dumps)
    # JSON has every rank's counts, and a time by which to order the reports.
    as_json = sorted((one for one in dumps.reports if one.timestamp), key=lambda one: one.timestamp)
    as_text = [one for one in dumps.reports if not one.timestamp]
    reports = as_json if len(as_json) >= min(len(as_text), 2) else as_text
    if reports:
        positioning.number_processes(reports[-1], ranks)
    for rank, stack in dumps.stacks:
        rank = ranks.add(ranks.with_pid(stack.pid) if rank is None else rank, stack.pid)
        if stack.frames:
            ranks.stacks.setdefault(rank, stack.frames)
    if groups:
        positions = positioning.from_dumps(dumps, groups, ranks)
    elif reports:
        positions = positioning.from_reports(reports, ranks)
    else:
        positions = Positions(recorded=set(dumps.by_rank))
    if dumps.watched:
        positions.moving = dumps.watched.occasion not in ("slow start", "stall", "failure")
    positioning.add_waits_from_stacks(positions, ranks, dumps.by_rank if groups else ())
    progress = [] if positions.moving else positions.progress
    graph = build_graph(progress, positions.members, positions.recorded)
    return _Job(dumps, groups, size, reports, Scene(ranks, positions, graph, dumps.watched))


def _cause_of_hang(job: _Job) -> Finding | None:
    scene, watched = job.scene, job.dumps.watched
    if lost := _lost_to_ras(job):
        return lost
    if scene.positions.moving:
        return None
    if found := _aborted_by_size(job):
        return found
    if watched and watched.occasion == "failure" and (crashed := _first_to_fail(scene)):
        return wording.crashed(scene, crashed)
    if found := _root_of_waits(job):
        return found
    if watched and watched.occasion == "stall":
        blind = "" if watched.world_size else _UNSEEN_BY_RAS
        return wording.stalled(scene, f"No rank is seen to hold the others up.{blind}")
    if not watched and not job.groups and positioning.stood_still(job.reports):
        reason = (
            "No collective was launched between the last two RAS reports, and no rank is behind. "
            "The job is stuck inside a collective, or busy with other work."
        )
        return wording.stalled(scene, reason + _UNSEEN_BY_RAS)
    return None


def _lost_to_ras(job: _Job) -> Finding | None:
    """RAS answers from a thread of its own, so even one report that misses a process is proof."""
    if not job.reports or (job.dumps.watched and job.dumps.watched.world_size):
        return None
    latest = job.reports[-1]
    numbers = positioning.number_processes(latest, job.scene.ranks)
    lost = sorted(numbers[process] for process in latest.dead | latest.unresponsive)
    if not lost:
        return None
    since = " for over a minute, so RAS counts it as dead" if latest.dead else ""
    how = f"did not answer NCCL's RAS{since}. That means killed, frozen or cut off."
    return wording.unresponsive(job.scene, lost, how)


def _first_to_fail(scene: Scene) -> list[int]:
    """Ranks that died of themselves. NCCL's watchdog also kills ranks, but those were waiting."""
    waiting = {rank for wait in scene.graph.waits for rank in wait.ranks}
    killed = [rank for rank in scene.ranks.in_state("killed") if rank not in waiting]
    return scene.ranks.in_state("raised") or killed


def _root_of_waits(job: _Job) -> Finding | None:
    scene = job.scene
    graph, ranks = scene.graph, scene.ranks
    if frozen := ranks.in_state("stopped"):
        return wording.unresponsive(scene, frozen)
    if graph.cycle:
        return wording.deadlock(scene, _out_of_order(job))
    if wait := _lone_call(job):
        return wording.lone_caller(scene, wait)
    if absent := [rank for rank in graph.absent if ranks.states.get(rank) != "cut off"]:
        exited = [rank for rank in absent if ranks.states.get(rank) == "exited"]
        from_stacks = not scene.watched and all(wait.group == UNRECORDED for wait in graph.waits)
        return wording.absent(scene, exited or absent, from_stacks)
    if scene.watched:
        silent = [rank for rank in ranks.in_state("killed") if rank in graph.unknown]
        silent = ranks.in_state("lost") or silent or ranks.in_state("silent")
    else:
        silent = graph.unknown
    # Where most ranks are missing, it is the evidence that is missing.
    missing = silent if scene.watched else job.without_dump
    if silent and len(missing) <= max(job.size, len(ranks.states)) / 2:
        return wording.unresponsive(scene, silent)
    if stuck := [wait for wait in graph.stuck if wait.group != UNRECORDED]:
        return wording.stuck(scene, stuck, tell_job_size(job.groups)) if job.groups else None
    if not graph.unknown and [wait.call.operation for wait in graph.stuck] in (["recv"], ["send"]):
        return wording.unanswered(scene, graph.stuck[0])
    if graph.unknown and any(dump.unfinished for own in job.dumps.by_rank.values() for dump in own):
        reason = f"Ranks wait in a collective, but there is no dump of {ranks.name(graph.unknown)}."
        return wording.stalled(scene, reason, "warning" if scene.still_running else "error")
    return None


def _waiting_call(job: _Job, rank: int, wait: Wait) -> tuple[Series, int] | None:
    group = next((group for group in job.groups if group.name == wait.group), None)
    if not group or wait.call.peer is not None:
        return None
    return group.series[rank], group.series[rank].index_of(wait.call.number)


def _aborted_by_size(job: _Job) -> Finding | None:
    """A mismatch of which only one side is left, since gloo has aborted the other."""
    every = [dump for own in job.dumps.by_rank.values() for dump in own]
    for wait in job.scene.graph.waits:
        dead = wait.waits_for and not job.dumps.by_rank.keys() & wait.waits_for
        if dead and len(wait.ranks) == 1 and (call := _waiting_call(job, wait.ranks[0], wait)):
            series, index = call
            if series.sample.backend == "gloo" and has_odd_size(series, index, every):
                return wording.odd_size(job.scene, wait, signature_of(series.dump.kind(index)))
    return None


def _out_of_order(job: _Job) -> list[int]:
    """The ranks of the cycle that had never made their call at this point before."""
    cycle = job.scene.graph.cycle
    calls = [(rank, _waiting_call(job, rank, wait)) for rank, wait in cycle[:64]]
    new = [rank for rank, call in calls if call and not times_made_so(call[0].dump, call[1])]
    return sorted(new) if len(new) < len(calls) else []


def _lone_call(job: _Job) -> Wait | None:
    """One rank in a new kind of call, in a job whose other ranks all stay away from it."""
    graph = job.scene.graph
    if len(graph.waits) != 1 or len(graph.waits[0].ranks) != 1 or len(graph.absent) < 2:
        return None
    (wait,) = graph.waits
    if not (call := _waiting_call(job, wait.ranks[0], wait)):
        return None
    dump = call[0].dump
    is_new = dump.kind_indexes.index(dump.kind_indexes[call[1]]) == call[1] > 0
    return wait if is_new else None


def _slow_rank(job: _Job) -> tuple[Finding | None, Pace]:
    ranks = job.scene.ranks
    measured = job.dumps.by_rank.keys() <= ranks.clock_ahead_ns.keys()
    clocks = ranks.clock_ahead_ns if measured else estimate_clocks(job.groups, ranks.hosts)
    pace = judge_pace(job.groups, clocks)
    if pace.stragglers:
        return _weighed_against_clocks(job, pace.stragglers, clocks, measured), pace
    longest = max(pace.pauses, key=lambda pauses: pauses.share, default=None)
    return wording.paused(job.scene, longest) if longest else None, pace


def _weighed_against_clocks(
    job: _Job, slow: list[Straggler], clocks: dict[int, int], measured: bool
) -> Finding:
    ranks = job.scene.ranks
    # A rank beside it on its host is on time by the same clock.
    punctual = ranks.hosts.keys() - {one.rank for one in slow}
    beside = ranks.hosts.get(slow[0].rank) in {ranks.hosts[rank] for rank in punctual}
    if measured or beside or not slow[0].always_late:
        return wording.straggler(job.scene, slow, "sure")
    if len(slow) > 1:  # Late together at every call: more likely a host's clock than its speed.
        clocks = with_own_clock({one.rank for one in slow}, job.groups, clocks)
        others = judge_pace(job.groups, clocks).stragglers
        if len(others) != 1:
            return wording.straggler(job.scene, slow, "unlikely")
        slow = others
    a_clock_each = len(set(clocks.values())) > max(len(clocks) / 2, 1)
    return wording.straggler(job.scene, slow, "unlikely" if a_clock_each else "likely")


def _gaps(job: _Job, explained: bool) -> Iterator[Finding]:
    scene, dumps = job.scene, job.dumps
    for error in dumps.damaged[:4]:
        yield wording.incomplete(scene, error.cause, error.fix, "warning")
    if explained or (dumps.watched and dumps.watched.world_size):
        return
    if dumps.by_rank and not job.groups:
        fix = "Set TORCH_FR_BUFFER_SIZE=2000 and TORCH_NCCL_TRACE_BUFFER_SIZE=2000 for the job."
        yield wording.incomplete(scene, "The dumps hold no calls, so the recorder was off.", fix)
    elif job.groups and (job.without_dump or job.size == 1):
        others = scene.ranks.name(job.without_dump) or "another rank"
        message = f"There is no dump of {others}, so a fault there would not show."
        yield wording.incomplete(scene, message, "Give the dumps of all ranks together.")
    elif not job.groups and job.reports and not _compared(job.reports):
        message = (
            "RAS misses no process, but that cannot show whether the job advances. Unequal counts "
            "are normal in a running job, and a stuck one can read OK."
        )
        fix = "Take two reports some seconds apart (`ncclras -f json`), or run `netcfg watch`."
        yield wording.incomplete(scene, message, fix)
    elif not job.groups and not job.reports and dumps.stacks:
        fix = "Give the stacks of all ranks, with their Flight Recorder dumps or two RAS reports."
        yield wording.incomplete(scene, "No rank stands out in these stacks.", fix)


def _compared(reports: list[Report]) -> bool:
    return positioning.stood_still(reports) or (
        len(reports) > 1 and reports[-2].counts() != reports[-1].counts()
    )


def _checked(job: _Job, doubt_of_pace: str) -> str:
    """What the verdict rests on, and what it could not see."""
    dumps, stacks = job.dumps, job.scene.ranks.stacks
    every = [dump for own in dumps.by_rank.values() for dump in own]
    calls = sum(len(dump.numbers) for dump in every)
    of_all = f" of {job.size}" if job.without_dump else ""
    read = [
        f"the dumps of {len(dumps.by_rank)}{of_all} {'rank' if job.size == 1 else 'ranks'} "
        f"({counted(calls, 'call')} in {counted(len(job.groups), 'group')})" * bool(every),
        counted(len(dumps.reports), "RAS report") * bool(dumps.reports),
        counted(len(stacks), "stack") * bool(stacks),
    ]
    if not any(read):
        return "No rank gave a dump, a RAS report or a stack, so its collectives were not checked."
    notes = [f"Checked {listed(filter(None, read))}."]
    if job.groups and not dumps.watched:
        if job.scene.positions.moving:
            notes.append("The dumps were taken while the job ran on, so they cannot show a hang.")
        elif not any(dump.tells_success or dump.unfinished for dump in every):
            notes.append("Gloo's dumps do not mark a call that failed on every rank.")
    if not job.groups and _compared(job.reports) and not positioning.stood_still(job.reports):
        notes.append("Collectives advanced between the last two reports.")
    return " ".join(filter(None, [*notes, doubt_of_pace]))


def _doubt_of_pace(job: _Job, pace: Pace) -> str:
    """Why a slow rank may have been missed."""
    if pace.steps < FEWEST_STEPS:
        is_full = any(dump.wrapped for own in job.dumps.by_rank.values() for dump in own)
        remedy = " Raise TORCH_FR_BUFFER_SIZE." if is_full else ""
        return f"Slow ranks were not looked for: that needs dumps of several steps.{remedy}"
    if job.scene.graph.waits:
        return ""
    if doubt := max(pace.doubts, key=lambda one: (one.reason != "early", one), default=None):
        name = job.scene.ranks.name([doubt.rank])
        if doubt.reason == "noise":
            return (
                f"A slow rank is not ruled out: in these {pace.steps} steps, {name} could cost up "
                f"to {doubt.share:.0%} of the time, which cannot be told from noise."
            )
        if doubt.reason == "early":
            return (
                f"A slow rank is not ruled out: {name} waits for most of the others for "
                f"{doubt.share:.0%} of the time. They may all be slow, or it has less work."
            )
        return (
            f"A slow rank is not ruled out: {name} is late for {doubt.share:.0%} of the time, but "
            "after sends, receives or calls that the others lack, so it may have been waiting too."
        )
    if pace.steps < AMPLE_STEPS:
        return f"In only {pace.steps} steps, a slow rank may not stand out from the noise."
    return ""


def _group_rows(positions: Positions, graph: Graph, mismatch: Mismatch | None) -> list[GroupRow]:
    rows = []
    if mismatch:
        members = list(mismatch.group.members)
        rows += [
            GroupRow(mismatch.group.name, members, mismatch.number, str(signature), ranks)
            for signature, ranks in mismatch.callers.items()
        ]
    shown = {(row.group, row.number) for row in rows}
    for wait in graph.waits:
        unrecorded = wait.group == UNRECORDED
        members = _numbered([*wait.ranks, *positions.members[wait.group]])
        number = 0 if unrecorded else wait.call.number
        waiting, waits_for = _numbered(wait.ranks), _numbered(wait.waits_for)
        if (wait.group, number) not in shown and members:
            rows.append(
                GroupRow(wait.group, members, number, wait.call.operation, waiting, waits_for)
            )
    busy = {row.group for row in rows} | {UNRECORDED}
    last: dict[str, int] = {}
    for record in positions.progress:
        last[record.group] = max(last.get(record.group, 0), record.entered)
    idle = [
        GroupRow(name, _numbered(list(positions.members[name])), number)
        for name, number in last.items()
        if number and name not in busy
    ]
    return rows + sorted(idle, key=lambda row: (-len(row.members), row.members))


def _numbered(ranks: list[int]) -> list[int]:
    return sorted({rank for rank in ranks if rank >= 0})
