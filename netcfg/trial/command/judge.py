"""Decides whether the user's job recovered, and says why where it did not."""

import statistics
from typing import Literal

import msgspec

from netcfg.diagnose.diagnosis import diagnose_lines
from netcfg.findings import Finding, reports
from netcfg.results.trial import FailureCost, Outage, OwnJob, Signal, Timeline, TrialRun
from netcfg.trial.command.cost import checkpoint_pause_s, failure_cost
from netcfg.trial.command.history import Exit, History, Pace
from netcfg.trial.command.outages import hides_a_failure, is_too_early, outages, pace_before_faults
from netcfg.trial.command.plan import CommandPlan
from netcfg.units import counted, format_duration, listed

Stop = Literal["ended", "deadline", "interrupted", "no target"]

_STORED_TAIL_LINES = 40
_STORED_POINTS = 2000
# A job that netcfg stops counts as working if it printed a step this recently.
_RECENT_S, _RECENT_LINES = 10, 5

_PROGRESS_FIX = (
    "Give --progress a regular expression whose first group is the step, as in 'step (\\d+)', "
    "and let the job print to its standard output or error."
)


def judge(
    plan: CommandPlan, history: History, stop: Stop, lines_by_node: list[list[str]]
) -> tuple[TrialRun, list[Finding]]:
    found, pace = outages(history), pace_before_faults(history)
    problem = _no_recovery(history, found, pace, stop) or _missed_fault(plan, history, stop)
    if stop == "interrupted" and problem:
        problem = _Problem("the trial was interrupted", [])
    setbacks = [_setback(one) for one in found if one.training in _SETBACKS]
    setbacks += [_too_early(one) for one in found if is_too_early(one, history, pace.stride)]
    lines = [line for node in lines_by_node for line in node]
    steps = history.steps
    run = TrialRun(
        engine="command",
        workload="command",
        recover=_way_back(found),
        recovered=problem is None,
        verified=problem is None and all(one.training == "continued" for one in found),
        survivors=0 if problem else history.last_ranks,
        downtime_s=None if problem else round(sum(one.downtime_s or 0 for one in found), 3),
        steps_lost=None if problem else sum(one.steps_lost or 0 for one in found),
        failure=problem.failure if problem else None,
        nproc=history.most_ranks,
        nodes=len(lines_by_node),
        may_use_fabric=len(lines_by_node) > 1,
        steps=max((step.number for step in steps), default=0),
        faults=list(map(str, plan.faults)),
        timeline=_timeline(history),
        log_tail=lines[-_STORED_TAIL_LINES:] if problem else [],
        job=OwnJob(
            outages=found,
            exit_code=_exit_code(history) if stop == "ended" else None,
            end_s=round(history.now, 3),
            progress=steps[0].series if steps else None,
            steps_per_line=pace.stride,
            step_s=pace.step_s,
            cost=None if problem else _cost(plan, history, found, pace),
        ),
    )
    if not problem or stop == "interrupted":
        return run, setbacks
    return run, [*problem.findings, *setbacks, *_diagnosis(lines, found)]


class _Problem(msgspec.Struct):
    failure: str
    findings: list[Finding]


def _way_back(found: list[Outage]) -> str:
    if any(one.restart_s is not None for one in found):
        return "restart"
    return "in place" if any(one.downtime_s is not None for one in found) else "none"


def _exit_code(history: History) -> int:
    return next((one.code for one in history.exits.values() if one.code), 0)


def _describe(one: Exit, history: History) -> str:
    where = f" on {one.host}" if len({other.host for other in history.exits.values()}) > 1 else ""
    return f"exited with code {one.code}{where}"


def _no_recovery(history: History, found: list[Outage], pace: Pace, stop: Stop) -> _Problem | None:
    if not found:
        return None
    last = found[-1]
    if last.downtime_s is None:
        if last.step is not None and last.step == history.steps[-1].total:
            return _too_late(last)
        return _not_recovered(*_why_no_step(history, last, stop), found)
    resumed_at = last.start_s + last.downtime_s
    # An elastic job may go on without a node whose launcher gave up.
    failed = [one for one in history.exits.values() if one.code and one.time > resumed_at - 0.01]
    if failed and stop != "interrupted":
        cause = f"the job made steps again, but then {_describe(failed[0], history)}"
        return _not_recovered(cause, "Read the job's last lines.", found)
    if stop == "ended" and hides_a_failure(history):
        cause = (
            "the job made steps again, but its launcher failed at step "
            f"{history.steps[-1].number}, although the command exited with code 0"
        )
        return _not_recovered(cause, "Read the job's last lines.", found)
    if stop != "ended" and history.futile_restarts > 1:
        cause = (
            f"the job made steps again, but then started anew {history.futile_restarts} more times "
            "without getting further"
        )
        return _not_recovered(cause, "Read what the ranks print before each restart.", found)
    quiet_s = history.now - history.steps[-1].time
    usual_s = pace.stride * (pace.step_s or 0)
    if stop != "ended" and quiet_s > _RECENT_S + _RECENT_LINES * usual_s:
        cause = f"the job made steps again, but then none for {format_duration(quiet_s)}"
        return _not_recovered(cause, "Run it under `netcfg watch` to see where it hangs.", found)
    if stop == "ended" and last.catch_up_s is None:
        cause = (
            f"the job ended at step {history.steps[-1].number}, before it was back at {last.step}"
        )
        return _not_recovered(cause, "Read the job's last lines.", found)
    return None


def _why_no_step(history: History, outage: Outage, stop: Stop) -> tuple[str, str]:
    """The cause and the fix."""
    waited = format_duration(history.now - outage.start_s)
    worst = max(history.exits.values(), key=lambda one: one.code != 0, default=None)
    fate = f"{_describe(worst, history)} after {waited}" if worst and stop == "ended" else ""
    if not history.steps:
        ending = f", and it {fate}" if fate else ""
        return f"no line of the job's output showed a step{ending}", _PROGRESS_FIX
    if outage.restart_s is not None:
        ending = fate or f"was stopped after {waited}"
        return (
            f"new ranks started, but made no step, and the job {ending}",
            "Read what the new ranks printed. If the fault came at the job's last step, choose an "
            "earlier one. If they were still loading, raise --deadline.",
        )
    if fate:
        return (
            f"no rank was started again, and the job {fate}",
            "Let the launcher restart the ranks, as `torchrun --max-restarts 3` does, and load the "
            "newest checkpoint at the start. mpirun restarts nothing: put it in a loop.",
        )
    if outage.detect_s is None:
        return (
            f"the job showed no reaction in {waited}: it printed no error, and started no new rank",
            "Only a timeout finds a frozen rank, and MPI has none. With torch, lower `timeout` in "
            "init_process_group (10 minutes on NCCL and 30 on gloo), or raise --deadline.",
        )
    return (
        f"the job reacted after {format_duration(outage.detect_s)}, but had started no new rank "
        f"and made no step after {waited}",
        "Check that every node's launcher may restart its ranks. If it is slow, raise --deadline.",
    )


@reports("trial-job-not-recovered")
def _not_recovered(cause: str, fix: str, found: list[Outage]) -> _Problem:
    """Your job did not go on training after the fault.

    It counts as recovered once it prints steps again, and then either ends with exit code 0 or is
    still making steps when the trial ends. The findings after this one are the diagnosis of the
    job's output.
    """
    message = f"No recovery from {listed(found[-1].faults)}: {cause}."
    return _Problem(cause, [Finding("trial-job-not-recovered", "error", message, fix)])


@reports("trial-fault-missed")
def _missed_fault(plan: CommandPlan, history: History, stop: Stop) -> _Problem | None:
    """A fault was never delivered to your job, so the trial shows nothing about it.

    The job did not reach the step, netcfg did not recognise its progress lines, or the rank is not
    among the processes that netcfg started. Ranks are known by the `RANK`, `OMPI_COMM_WORLD_RANK`
    or `PMI_RANK` that their launcher gives them.
    """
    delivered = {fault for injection in history.injections for fault in injection.faults}
    missed = [fault for fault in plan.faults if str(fault) not in delivered]
    if not missed:
        return None
    fault, steps = missed[0], history.steps
    fate = f"exited with code {_exit_code(history)}" if stop == "ended" else "was stopped"
    fate += f" after {format_duration(history.now)}"
    was_due = history.now >= fault.after_s if fault.after_s else False
    was_due |= fault.step is not None and any(step.number >= fault.step for step in steps)
    if stop == "ended" and _exit_code(history):
        cause, fix = f"the job {fate}", "Make the job run without a fault first."
    elif was_due:
        target = f"rank {fault.target}" if isinstance(fault.target, int) else f"host {fault.target}"
        cause = f"netcfg found {counted(history.most_ranks, 'rank')}, and not {target}"
        fix = (
            "Name a rank or host of the job. Start the ranks with torchrun or mpirun inside the "
            "command, and run netcfg on each node: it signals only what it started."
        )
    elif fault.step is not None and not steps:
        cause, fix = f"no line of the job's output showed a step, and it {fate}", _PROGRESS_FIX
    else:
        reached = f", at step {steps[-1].number}" if steps else ""
        cause, fix = f"the job {fate}{reached}", "Choose an earlier step or time."
    failure = f"{fault} never took place: {cause}"
    return _Problem(failure, [Finding("trial-fault-missed", "error", f"{failure}.", fix)])


def _too_late(outage: Outage) -> _Problem:
    failure = f"{listed(outage.faults)} came only after the last step, {outage.step}"
    fix = (
        "Choose an earlier step. mpirun holds back a progress bar until it ends: give it "
        "`--output :raw`, or let the job print lines."
    )
    return _Problem(failure, [Finding("trial-fault-missed", "error", f"{failure}.", fix)])


@reports("trial-fault-too-early")
def _too_early(outage: Outage) -> Finding:
    """Your job went back to its first progress line, but the fault came about there too.

    So the trial cannot tell whether it loaded a checkpoint or began again.
    """
    message = (
        f"After {listed(outage.faults)} the job went back to step {outage.resumed_step}, its first "
        "progress line. It may have begun again."
    )
    fix = "Give --fault a step well after the job's first checkpoint."
    return Finding("trial-fault-too-early", "warning", message, fix)


_SETBACKS = ("began again", "diverged")


@reports("trial-training-lost")
def _setback(outage: Outage) -> Finding:
    """Your job came back after the fault, but without its training.

    Its steps count from the start again, or its loss is back near the first one or is not a
    number. Nothing else shows this, since the job runs and exits with 0. The loss is compared with
    that of the same steps before the fault.
    """
    after = f"After {listed(outage.faults)}"
    if outage.training == "diverged":
        message = f"{after}, the job counts on from step {outage.resumed_step}, but its loss "
        message += "becomes NaN or infinite."
        fix = "Restore the optimiser's state and the loss scale too, on every rank."
    elif outage.expected_loss is None:
        message = (
            f"{after} at step {outage.step}, the job began again from step {outage.resumed_step}."
        )
        fix = (
            "Load the newest checkpoint at every start, from storage that each node can read. If "
            "no checkpoint was due yet, put the fault later."
        )
    else:
        now = f"{outage.resumed_loss:.4g}"
        message = (
            f"{after}, the job counts on from step {outage.resumed_step}, but its loss is {now}. "
            f"It was {outage.expected_loss:.4g} there before, and {outage.first_loss:.4g} at first."
        )
        fix = "Restore the weights and the optimiser's state from the checkpoint, on every rank."
    return Finding("trial-training-lost", "error", message, fix)


def _diagnosis(lines: list[str], found: list[Outage]) -> list[Finding]:
    """What only blames a rank that netcfg took is true, but there is nothing to mend in it."""
    taken = {rank for outage in found for rank in outage.ranks}
    return [
        msgspec.structs.replace(
            finding, severity="info", fix="This is the trial's own fault.", file=None, line=None
        )
        if taken and set(finding.ranks) <= taken and _is_about_the_fault(finding)
        else msgspec.structs.replace(finding, file=None, line=None)
        for finding in diagnose_lines(lines, "the job's output")
    ]


def _is_about_the_fault(finding: Finding) -> bool:
    return any(word in finding.message for word in ("SIGKILL", "signal 9"))


def _cost(
    plan: CommandPlan, history: History, found: list[Outage], pace: Pace
) -> FailureCost | None:
    if plan.mtbf_s is None:
        return None
    # The steps before the first progress line are work, and not downtime.
    first_line_s = pace.stride * (pace.step_s or 0)
    downtime_s = max(statistics.mean(one.downtime_s or 0 for one in found) - first_line_s, 0)
    checkpoint_s = plan.checkpoint_s or checkpoint_pause_s(history.steps, found[0], pace)
    measured = plan.checkpoint_s is None
    return failure_cost(
        plan.mtbf_s, downtime_s, checkpoint_s, measured, pace.step_s, plan.checkpoint_every
    )


def _timeline(history: History) -> Timeline:
    steps = history.steps
    return Timeline(
        signals=[
            Signal(" ".join(injection.faults), rank, round(injection.time, 3))
            for injection in history.injections
            for rank in injection.ranks
        ],
        progress=[
            (round(step.time, 3), step.number)
            for step in steps[:: len(steps) // _STORED_POINTS + 1]
        ],
    )
