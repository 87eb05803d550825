"""Decides from the ranks' own records, and from nothing else, how a trial went."""

import math
import re
from collections.abc import Iterable, Sequence

from netcfg.engines.mpi.records import received
from netcfg.findings import Finding, reports
from netcfg.nccl.values import parse_integer
from netcfg.process import Ended
from netcfg.ranks.mpi import last_words
from netcfg.results.trial import Chunk, TrialRun, Verification
from netcfg.trial.ranks.plan import Event, TrialPlan
from netcfg.trial.timeline import NOT_PLANNED, in_order, of_kind, recoveries, timeline
from netcfg.units import format_duration, listed

_STORED_TAIL_LINES = 20
# Open MPI 5 has two wordings for a daemon that it lost.
_LOST_DAEMON = re.compile(r"Remote (?:host:|daemon:.* on node) +(\S+)")


def judge(
    plan: TrialPlan, ended: Ended, silent: Sequence[Event] = (), stopped_because: str | None = None
) -> TrialRun:
    """The last two arguments are what `supervise` saw while the job ran."""
    events = in_order([*received(ended.output, Event), *silent])
    rebuilt, finished = of_kind(events, "rebuilt"), of_kind(events, "finished")
    failure = _failure(plan, events, ended, stopped_because)
    if failure and silent:
        failure = f"{listed(event.host for event in silent)} went silent, and {failure}"
    outages = recoveries(events)
    verification = _worst(event.verification for event in finished if event.verification)
    nodes = len({event.host for event in rebuilt}) or 1
    return TrialRun(
        engine=plan.engine,
        recovered=failure is None,
        verified=failure is None and verification is not None and verification.passed,
        survivors=len(finished),
        downtime_s=None if failure else round(sum(outage.downtime_s for outage in outages), 6),
        failure=failure,
        workload=plan.workload,
        recover=plan.recover if plan.engine == "ulfm" else "redo",
        nproc=plan.nproc,
        nodes=nodes,
        steps=plan.steps,
        faults=list(map(str, plan.faults)),
        seed=plan.seed,
        transport=rebuilt[-1].detail if rebuilt else None,
        may_use_fabric=nodes > 1 or _kept_off_memory(plan.environment),
        steps_lost=None if failure else sum(outage.steps_lost for outage in outages),
        recoveries=outages,
        verification=verification,
        chunks_before=_chunks(rebuilt, 0),
        chunks_after=_chunks(rebuilt, finished[0].generation) if finished else [],
        timeline=timeline(events),
        log_tail=ended.log_tail[-_STORED_TAIL_LINES:] if failure else [],
    )


def _failure(
    plan: TrialPlan, events: Sequence[Event], ended: Ended, stopped_because: str | None
) -> str | None:
    rebuilt, finished = of_kind(events, "rebuilt"), of_kind(events, "finished")
    if finished and len(finished) == rebuilt[-1].ranks:
        return _missed_faults(plan, events)
    if lost := _LOST_DAEMON.search("\n".join(ended.log_tail)):
        return f"Open MPI lost its daemon on {lost[1]}, and it ends the whole job when that happens"
    if stopped_because:
        has_error = any(line.startswith("Traceback") for line in ended.log_tail)
        return stopped_because + f": {last_words(ended._replace(exit_code=0))}" * has_error
    if ended.exit_code is None:
        done = max((event.steps_done for event in events), default=0)
        limit = format_duration(plan.deadline_s)
        stage = f"with {done} steps done" if rebuilt else "before its ranks had started up"
        return f"the job was stopped at its deadline of {limit}, {stage}"
    if of_kind(events, "gave_up"):
        return f"an error came back after every recovery: {of_kind(events, 'detected')[-1].detail}"
    if not rebuilt:
        return f"the ranks did not start: {last_words(ended)}"
    said = f": {last_words(ended)}" if ended.log_tail else ""
    if any("MPIX_Comm_shrink" in line for line in ended.log_tail):  # In a crash's backtrace.
        said = ": Open MPI crashed while shrinking, as it can when a rank dies at that moment"
    return f"only {len(finished)} of {rebuilt[-1].ranks} ranks finished{said}"


def _missed_faults(plan: TrialPlan, events: Sequence[Event]) -> str | None:
    """A fault is not missed where something else took its rank first."""
    happened = of_kind(events, "fault")
    lost = {target for event in happened for target in (event.rank, event.host)}
    done = {event.detail for event in happened}
    missed = [fault for fault in plan.faults if str(fault) not in done and fault.target not in lost]
    if not missed:
        return None
    reason = f"{listed(map(str, missed))} never took place"
    if any(isinstance(fault.target, str) for fault in missed):
        reason += f": the ranks ran on {listed(event.host for event in events if event.host)}"
    return reason


def _worst(verifications: Iterable[Verification]) -> Verification | None:
    return max(
        verifications, key=lambda one: math.inf if one.error is None else one.error, default=None
    )


def _chunks(rebuilt: Sequence[Event], generation: int) -> list[Chunk]:
    chunks = [event.chunk for event in rebuilt if event.chunk and event.generation == generation]
    return sorted(chunks, key=lambda chunk: chunk.index)


def _kept_off_memory(environment: dict[str, str]) -> bool:
    """These two together send NCCL through the network even within one host."""
    names = ("NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE")
    return all(parse_integer(environment.get(name, "")) for name in names)


def run_findings(run: TrialRun) -> list[Finding]:
    findings = _unplanned_losses(run)
    if not run.recovered:
        return [_not_recovered(run), *findings]
    return findings if run.verified else [_wrong_answer(run), *findings]


def _happened(run: TrialRun) -> str:
    return listed(signal.fault for signal in run.timeline.signals)


@reports("trial-unplanned-fault")
def _unplanned_losses(run: TrialRun) -> list[Finding]:
    """A rank died or a host went silent, and no `--fault` asked for that.

    Where netcfg's watchdog killed the rank, it had neither a heartbeat nor any use of the CPU for
    the time of `--watchdog`. Otherwise look at that host's kernel log, for the out-of-memory
    killer, a crash or a link that went down. A planned fault on a rank that was already lost does
    not take place.
    """
    ranks: dict[str, list[int]] = {}
    for signal in run.timeline.signals:
        if signal.fault.endswith(NOT_PLANNED):
            ranks.setdefault(signal.fault.removesuffix(NOT_PLANNED), []).append(signal.rank)
    return [
        Finding(
            "trial-unplanned-fault",
            "warning",
            f"{what[0].upper() + what[1:] if what.startswith('rank ') else what}. "
            "No --fault asked for that.",
            "If the rank was only waiting, raise --watchdog."
            if "watchdog" in what
            else "Check that host's power, links and kernel log (dmesg).",
            ranks=tuple(sorted(set(lost))),
            hosts=(what.removesuffix(" went silent"),) if what.endswith(" went silent") else (),
        )
        for what, lost in ranks.items()
    ]


@reports("trial-not-recovered")
def _not_recovered(run: TrialRun) -> Finding:
    """The job did not come through its faults: it hung, or ranks that should have gone on ended.

    This is judged from the ranks' own records, since mpiexec exits with 0 even when every rank is
    dead. A real job would have had to restart. Read the launcher's log in the result file; where
    the job was still making progress, raise `--deadline`.
    """
    planned = [signal.fault for signal in run.timeline.signals if signal.fault in run.faults]
    opening = (
        f"No recovery from {listed(planned)}" if planned else "The trial failed before any --fault"
    )
    fix = "Read log_tail in the result file, and the kernel log (dmesg) of any host that is named."
    if "its deadline" in (run.failure or ""):
        fix = "If the job was only slow, raise --deadline. Otherwise read log_tail in the result."
    return Finding("trial-not-recovered", "error", f"{opening}: {run.failure}.", fix)


@reports("trial-wrong-answer")
def _wrong_answer(run: TrialRun) -> Finding:
    """The job went on after its faults, but its answer is not that of a fault-free run.

    Work was dropped, done twice or corrupted on the way, which a real job would not notice. Repeat
    the trial with another workload and `--recover` mode to tell a faulty transport or device from
    a faulty recovery.
    """
    return Finding(
        "trial-wrong-answer",
        "error",
        f"After {_happened(run)} the answer differs from that of a fault-free run.",
        "Try another --workload and --recover mode, to see whether the transport is at fault.",
    )
