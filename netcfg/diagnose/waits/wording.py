"""The findings about a hang or a slow rank."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from netcfg.diagnose.waits.graph import Graph, Wait
from netcfg.diagnose.waits.mismatch import Mismatch, Signature
from netcfg.diagnose.waits.positions import UNRECORDED, Positions
from netcfg.diagnose.waits.ranks import Ranks
from netcfg.diagnose.waits.stragglers import Pauses, Straggler
from netcfg.findings import Finding, Severity, reports
from netcfg.logs.dumps.stacks import Stack, own_frame, worth_showing
from netcfg.logs.dumps.watched import Watched
from netcfg.units import format_duration, listed

_MOST_PARTS = 4
_MOST_CYCLE_STEPS = 16
_WITH_A_ROOT = ("broadcast", "reduce", "gather", "scatter")
_STATES = {
    "stopped": "It is stopped, by a signal or a debugger.",
    "silent": "It is alive, but gave no answer: it holds Python's GIL, or is frozen in the kernel.",
    "killed": "It ended without Python's normal exit: by a signal, a crash or os._exit.",
    "lost": "Its node no longer answers: it is down, or cut off from the network.",
    "exited": "It has exited.",
}
_LOOK_AT_HOST = (
    "Look on that host: its own log, and `dmesg` for an Xid error or an out-of-memory kill. If the "
    "process is still there, `py-spy dump --pid PID` shows where."
)


@dataclass
class Scene:
    """What every finding about a hang draws on."""

    ranks: Ranks
    positions: Positions
    graph: Graph
    watched: Watched | None

    @property
    def still_running(self) -> bool:
        """The job may yet go on, as it does after a long checkpoint."""
        watched = self.watched
        return bool(watched and watched.occasion != "failure" and not watched.ended_by_watch)

    def finding(
        self,
        finding_id: str,
        severity: Severity,
        sentences: Iterable[str],
        fix: str,
        at_fault: Collection[int] = (),
        stack: Stack = (),
        evidence: Sequence[str] = (),
    ) -> Finding:
        frame = own_frame(stack)
        return Finding(
            finding_id,
            severity,
            " ".join(text[:1].upper() + text[1:] for text in sentences if text),
            fix,
            file=frame.filename if frame else None,
            line=frame.line if frame else None,
            evidence=(*evidence, *map(str, worth_showing(stack))),
            ranks=tuple(sorted(rank for rank in at_fault if rank >= 0)),
            hosts=self.ranks.hosts_of(at_fault),
        )

    def quiet(self) -> str:
        if not self.watched or self.watched.occasion != "stall":
            return ""
        ending = ", so netcfg ended the job" if self.watched.ended_by_watch else ""
        return f"No collective advanced for {format_duration(self.watched.quiet_s)}{ending}."

    def waiting_for(self, culprits: Collection[int]) -> str:
        """Who waits for these ranks directly, and who waits behind those."""
        direct = [wait for wait in self.graph.waits if set(wait.waits_for) & set(culprits)]
        parts = [f"{self.ranks.name(wait.ranks)} in {call_of(wait)}" for wait in direct]
        behind = {rank for wait in self.graph.waits for rank in wait.ranks}
        behind -= {rank for wait in direct for rank in wait.ranks}.union(culprits)
        if not parts:
            return ""
        chain = f" Waiting behind them: {self.ranks.name(behind)}." if behind else ""
        return f"Waiting for {_it(culprits, 'it', 'them')}: {_joined(parts)}.{chain}"

    def stack_of(self, rank: int) -> Stack:
        """Where it made the call that it waits in, or else where it is."""
        return self.positions.call_stacks.get(rank) or self.ranks.stacks.get(rank, ())


def call_of(wait: Wait) -> str:
    call = wait.call
    if wait.group == UNRECORDED:
        return call.operation
    if call.peer is not None:
        return f"a {call.operation} with rank {call.peer}"
    return f"{call.operation} #{call.number} of {wait.group}"


def _it(ranks: Collection[int], one: str, several: str) -> str:
    return one if len(ranks) == 1 else several


def _joined(parts: Sequence[str]) -> str:
    rest = len(parts) - _MOST_PARTS
    return "; ".join(parts[:_MOST_PARTS]) + (f"; and {rest} more" if rest > 0 else "")


def _at(stack: Stack) -> str:
    frame = own_frame(stack)
    return f" at {frame}" if frame else ""


@reports("rank-absent")
def absent(scene: Scene, culprits: list[int], from_stacks: bool) -> Finding:
    """A rank did not enter a collective in which others wait, and waits for nobody itself.

    The cause is in that rank's own work, not in the network: a checkpoint or an evaluation, a data
    loader that has stopped, a branch that only it took, or data that ran out early. Ranks that
    wait behind it, in any group, are not named. It is a warning while the job may still go on.
    """
    first = culprits[0]
    now, last = scene.ranks.stacks.get(first, ()), scene.positions.call_stacks.get(first, ())
    subject = "it" if len(culprits) == 1 else scene.ranks.name([first])
    state = _STATES.get(scene.ranks.states.get(first, ""), "")
    where = ""
    if own_frame(now):
        where = f"{subject} is busy{_at(now)}."
    elif own_frame(last):
        where = f"{subject} made its last collective call{_at(last)}."
    sentences = [
        f"{scene.ranks.name_with_host(culprits)} {_it(culprits, 'has', 'have')} not entered a "
        "collective that others wait in. The cause is in the code, not the network.",
        state,
        where,
        scene.waiting_for(culprits),
        scene.quiet(),
        "Only stacks show this: take them again, to see that it lasts." if from_stacks else "",
    ]
    fix = (
        "If that is a checkpoint or an evaluation, let it finish, and keep the group's timeout and "
        "--stall above its length. Otherwise look there for a stuck data loader, a branch that "
        "only this rank takes, or uneven data."
    )
    if scene.ranks.states.get(first) == "exited":
        fix = "Look for data that ran out early on that rank, or an error that it caught and hid."
    certain = not scene.still_running and not from_stacks
    severity: Severity = "error" if certain else "warning"
    return scene.finding("rank-absent", severity, sentences, fix, culprits, now or last)


@reports("rank-unresponsive")
def unresponsive(scene: Scene, culprits: list[int], how: str = "") -> Finding:
    """A rank left no dump or gives no answer, while the other ranks do.

    It has died or is frozen, or its node has lost the network. Ranks that merely wait can always
    answer, so the missing one is the cause. Check first that no dump was left out of the copy.
    """
    state = scene.ranks.states.get(culprits[0], "")
    stack = scene.ranks.stacks.get(culprits[0], ())
    name = scene.ranks.name_with_host(culprits)
    if not how and state in _STATES:
        how = f"{_it(culprits, 'does', 'do')} not answer. {_STATES[state]}"
    how = how or "left no dump, while the other ranks did: most likely dead or frozen."
    sentences = [
        f"{name} {how}",
        f"It is{_at(stack)}." if own_frame(stack) else "",
        scene.waiting_for(culprits),
        scene.quiet(),
    ]
    may_go_on = state == "silent" and scene.still_running
    severity: Severity = "warning" if may_go_on else "error"
    return scene.finding("rank-unresponsive", severity, sentences, _LOOK_AT_HOST, culprits, stack)


def crashed(scene: Scene, culprits: list[int]) -> Finding:
    first = culprits[0]
    stack = scene.ranks.stacks.get(first, ())
    name = scene.ranks.name_with_host(culprits)
    if exception := scene.ranks.exceptions.get(first):
        sentences = [f"{name} raised {exception}{_at(stack)}, and the job failed with it."]
        fix = "Fix that error first. Its traceback is in that rank's output."
    else:
        sentences = [f"{name} died first, and the job failed with it.", _STATES["killed"]]
        fix = _LOOK_AT_HOST
    return scene.finding("rank-crashed", "error", sentences, fix, culprits, stack)


def mismatched(scene: Scene, mismatch: Mismatch) -> Finding:
    calls = sorted(mismatch.callers.items(), key=lambda item: item[1][0] not in mismatch.at_fault)
    parts = [f"{scene.ranks.name(ranks)} called {signature}" for signature, ranks in calls]
    first = calls[0][1][0]
    stack: Stack = mismatch.group.series[first].dump.stacks.get(mismatch.indexes[first], ())
    if not stack and not mismatch.went_on:
        stack = scene.ranks.stacks.get(first, ())
    sentences = [
        f"Ranks made unlike calls as collective #{mismatch.number} of {mismatch.group.name}: "
        f"{_joined(parts)}.",
        f"The odd call is that of {scene.ranks.name_with_host(mismatch.at_fault)}{_at(stack)}."
        if mismatch.at_fault
        else "Nothing shows which side is wrong.",
        "The job went on, with wrong results from that call."
        if mismatch.went_on
        else "That hangs a job, crashes it or gives wrong results.",
        scene.quiet() if scene.graph.waits else "",
    ]
    fix = (
        "Make every rank of the group call the same collectives in the same order, with the same "
        "sizes and types. Look for a branch or a shape that depends on the rank or on its data."
    )
    return scene.finding("collective-mismatch", "error", sentences, fix, mismatch.at_fault, stack)


def lone_caller(scene: Scene, wait: Wait) -> Finding:
    stack = scene.stack_of(wait.ranks[0])
    sentences = [
        f"{scene.ranks.name_with_host(wait.ranks)} alone called {call_of(wait)}{_at(stack)}.",
        f"No such call was made before, and {scene.ranks.name(wait.waits_for)} did not make it.",
        scene.quiet(),
    ]
    fix = "Move that call out of the branch that only this rank takes, so that every rank makes it."
    severity: Severity = "warning" if scene.still_running else "error"
    return scene.finding("collective-mismatch", severity, sentences, fix, wait.ranks, stack)


def odd_size(scene: Scene, wait: Wait, signature: Signature) -> Finding:
    stack = scene.stack_of(wait.ranks[0])
    sentences = [
        f"{scene.ranks.name_with_host(wait.ranks)} called {signature} in {wait.group}{_at(stack)}.",
        f"No rank used that size before, and {scene.ranks.name(wait.waits_for)} died in that call: "
        "gloo aborts a rank that receives more than it expects.",
    ]
    fix = "Give that call the same size on every rank of the group."
    return scene.finding("collective-mismatch", "error", sentences, fix, wait.ranks, stack)


@reports("collective-deadlock")
def deadlock(scene: Scene, out_of_order: list[int]) -> Finding:
    """Ranks wait for each other in a cycle, since they entered their groups in different orders.

    No timeout or network setting helps. The ranks of the cycle are named, and not those that wait
    behind it. Where many cycles pass through ranks that left their usual order, those are named.
    """
    cycle = scene.graph.cycle
    ranks = [rank for rank, _ in cycle]
    steps = [
        f"{scene.ranks.name([rank])} waits for {scene.ranks.name([following])} in {call_of(wait)}"
        + _at(scene.stack_of(rank))
        for (rank, wait), following in zip(cycle, ranks[1:] + ranks[:1], strict=True)
    ]
    order = " -> ".join(scene.ranks.name([rank]) for rank in [*ranks[:_MOST_CYCLE_STEPS], ranks[0]])
    sentences = [
        f"Deadlock: ranks wait for each other in a cycle, {order}.",
        f"{scene.ranks.name_with_host(out_of_order)} left the order of earlier steps."
        if out_of_order
        else "",
        "The cause is in the code, not the network.",
        scene.quiet(),
    ]
    fix = "Make every rank call its groups in the same order. A longer timeout does not help."
    stack = scene.stack_of((out_of_order or ranks)[0])
    evidence = steps[:_MOST_CYCLE_STEPS]
    one_of_many = any(len(wait.ranks) > 1 or len(wait.waits_for) > 1 for _, wait in cycle)
    at_fault = out_of_order if out_of_order and one_of_many else ranks
    return scene.finding("collective-deadlock", "error", sentences, fix, at_fault, stack, evidence)


def unanswered(scene: Scene, wait: Wait) -> Finding:
    """Gloo records no peer, but one side is missing altogether."""
    stack, call = scene.stack_of(wait.ranks[0]), wait.call.operation
    sentences = [
        f"Most likely a deadlock: {scene.ranks.name_with_host(wait.ranks)} "
        f"{_it(wait.ranks, 'waits', 'wait')} in {call}{_at(stack)}, and no rank is free to "
        f"{'send' if call == 'recv' else 'receive'}.",
        scene.waiting_for(wait.ranks),
        scene.quiet(),
    ]
    fix = "Give each receive its send, in the same order on both sides, or use batch_isend_irecv."
    return scene.finding("collective-deadlock", "error", sentences, fix, wait.ranks, stack)


@reports("collective-stuck")
def stuck(scene: Scene, waits: list[Wait], size_is_known: bool) -> Finding:
    """Every member entered the same collective, and it did not finish.

    So the program's order of calls is not the cause: data is not getting through the network, or
    a GPU has stopped. No rank is named, since all that wait look alike. The dumps do not record the
    root of a broadcast, reduce, gather or scatter, so there the ranks may also disagree about it.
    """
    members = {rank for wait in waits for rank in scene.positions.members.get(wait.group, ())}
    inside = {rank for wait in waits for rank in wait.ranks}
    hosts = scene.ranks.hosts_of(members)
    rooted = next((wait for wait in waits if wait.call.operation in _WITH_A_ROOT), None)
    stack = scene.stack_of(rooted.ranks[0]) if rooted else ()
    sentences = [
        f"Every member entered {_joined(list(map(call_of, waits)))}, and "
        + ("none left." if inside >= members else f"{scene.ranks.name(inside)} did not leave."),
        f"Either the ranks give unlike roots{_at(stack)}, which no dump records, or the network or "
        "a GPU has stopped."
        if rooted
        else "That points to the network or a GPU, not to the code.",
        ""
        if size_is_known
        else "But these dumps do not give the job's size: if it has a rank above "
        f"{max(scene.positions.recorded)}, that one left no dump and is the likelier cause.",
        f"The members are on {listed(hosts)}." if hosts else "",
        scene.quiet(),
    ]
    fix = (
        "Look in these hosts' logs (NCCL_DEBUG=WARN) and `dmesg` for a link or Xid error, and at "
        "their ports' counters. `netcfg scan` tests the links between them."
    )
    if rooted:
        fix = f"Check that every rank gives the same `src` or `dst`. {fix}"
    severity: Severity = "warning" if scene.still_running else "error"
    return scene.finding("collective-stuck", severity, sentences, fix, stack=stack)


@reports("job-stalled")
def stalled(scene: Scene, reason: str, severity: Severity = "warning") -> Finding:
    """Collectives have stopped, and the evidence does not show a rank that holds the others up.

    All ranks may be doing long work of their own, such as an evaluation. Dumps and RAS reports
    leave out replays of CUDA graphs, and RAS also sends and receives; `netcfg watch -- COMMAND`
    counts both. The finding shows where most ranks are.
    """
    lines: dict[str, list[int]] = {}
    for rank, stack in sorted(scene.ranks.stacks.items()):
        lines.setdefault(_at(stack), []).append(rank)
    places = sorted(lines.items(), key=lambda item: -len(item[1]))
    parts = [f"{scene.ranks.name(ranks)}{place}" for place, ranks in places if place]
    sentences = [scene.quiet(), reason, f"Where they are: {_joined(parts)}." if parts else ""]
    fix = (
        "If the job is meant to pause for so long, raise --stall."
        if scene.watched and scene.ranks.stacks
        else "Collect a Flight Recorder dump from every rank, or run the job under `netcfg watch`."
    )
    stack = scene.ranks.stacks[places[0][1][0]] if places else ()
    severity = "error" if scene.watched and scene.watched.ended_by_watch else severity
    return scene.finding("job-stalled", severity, sentences, fix, stack=stack)


@reports("job-failed")
def failed(scene: Scene, watched: Watched) -> Finding:
    """The watched command failed, and neither its ranks nor its output show why."""
    message = f"The command exited with code {watched.exit_code}, for no cause that netcfg knows."
    fix = "Read the end of its output, which is saved with the evidence as output-HOST.log."
    return scene.finding("job-failed", "error", [message], fix)


@reports("slow-start")
def slow_start(scene: Scene, watched: Watched) -> Finding:
    """No collective has finished within `--stall` of the start. The job is never ended for that.

    It may be loading data or compiling, or wait for a node that has not started. A command that
    resets PYTHONPATH, runs Python with -E or -I, or starts a container hides its ranks from watch.
    """
    joined = scene.ranks.in_state("running", "silent", "stopped")
    stack = next(iter(scene.ranks.stacks.values()), ())
    sentences = [
        f"No collective finished in the first {format_duration(watched.quiet_s)}.",
        f"init_process_group has returned on {scene.ranks.name(joined)}."
        if watched.world_size
        else "No rank has been seen to finish init_process_group.",
        "netcfg keeps watching, and ends nothing until one has.",
    ]
    fix = (
        "If the job should have begun by now, check that every node has started, and that the "
        "command keeps PYTHONPATH."
    )
    return scene.finding("slow-start", "info", sentences, fix, stack=stack)


@reports("straggler")
def straggler(
    scene: Scene, slow: list[Straggler], certainty: Literal["sure", "likely", "unlikely"]
) -> Finding:
    """The other ranks wait for this one in step after step, which sets the speed of the whole job.

    It is named from 4% of the job's time, if that holds through most of the record, and from 20% in
    the latest steps. Lateness that a rank only passes on, after waiting in another group, is not
    counted. The times are those at which the CPU made each call, so a slow GPU shows only where the
    program waits for results. Long waits now and then, as for a checkpoint, are only `info`.
    """
    worst = slow[0]
    culprits = [one.rank for one in slow]
    dump = worst.group.series[worst.rank].dump
    stack = dump.stacks.get(worst.index, ())
    lately = ", in the latest steps" if worst.is_recent else ""
    cost = format_duration(worst.share * worst.step_s)
    sentences = [
        f"The others keep waiting for {scene.ranks.name_with_host(culprits)}.",
        f"That costs about {cost} in each step of {format_duration(worst.step_s)} "
        f"({worst.share:.0%}){lately}.",
        f"{scene.ranks.name([worst.rank])} comes late to {dump.kind(worst.index).operation} in "
        f"{worst.group.name}{_at(stack)}.",
        f"A clock that is {cost} ahead would look the same; `netcfg watch` measures the clocks."
        if certainty != "sure"
        else "",
    ]
    fix = (
        "Compare the work before that call with another rank's: data loading, batch lengths, "
        "logging, CPU binding. Check the GPU for throttling with `nvidia-smi -q -d PERFORMANCE`."
    )
    if certainty == "unlikely":
        sentences[0] = (
            f"By the hosts' own clocks, every call is late on {scene.ranks.name(culprits)}."
        )
        return scene.finding("straggler", "info", sentences, fix)
    return scene.finding("straggler", "warning", sentences, fix, culprits, stack)


def paused(scene: Scene, pauses: Pauses) -> Finding:
    dump = pauses.group.series[pauses.rank].dump
    stack = dump.stacks.get(pauses.call, ())
    sentences = [
        f"The others had {pauses.times} long waits for {scene.ranks.name_with_host([pauses.rank])},"
        f" of about {format_duration(pauses.usual_s)} each: {pauses.share:.0%} of the time.",
        f"It came late to {dump.kind(pauses.call).operation} in {pauses.group.name}{_at(stack)}.",
    ]
    fix = (
        "If that is a checkpoint or an evaluation, nothing is broken. Otherwise look at that "
        "rank's data loading, its garbage collection and other work on its host."
    )
    return scene.finding("straggler", "info", sentences, fix, [pauses.rank], stack)


@reports("evidence-incomplete")
def incomplete(scene: Scene, message: str, fix: str, severity: Severity = "info") -> Finding:
    """The dumps, RAS reports or stacks are too few or damaged, so they cannot clear the job.

    A hang shows in the dumps of all ranks, taken while it lasts, or in two RAS reports.
    """
    return scene.finding("evidence-incomplete", severity, [message], fix)
