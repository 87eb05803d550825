"""Runs the user's job through its faults, on every node at once.

The nodes exchange what they saw several times a second. Each keeps the same history from that, by
node 0's clock, and so comes to the same decisions.
"""

import socket
import time
from collections.abc import Sequence

import msgspec

from netcfg.cluster.session import Session
from netcfg.results.trial import TrialResult
from netcfg.trial.command.history import Exit, History, Injection
from netcfg.trial.command.judge import Stop, judge
from netcfg.trial.command.outages import outages
from netcfg.trial.command.output import JobOutput, Printed, compile_pattern
from netcfg.trial.command.plan import CommandPlan
from netcfg.trial.command.ranks import Rank, find_ranks, signal_rank
from netcfg.trial.ranks.plan import Fault
from netcfg.units import format_duration, listed
from netcfg.wrapper.command import Command

_ROUND_S = 0.02
_ROUND_PER_NODE_S = 0.004  # Every node hears from every other in each round.
_SCAN_S = 0.25
_MISSING_RANK_S = 5
# Longer than the 10 minutes for which torch waits for a frozen rank on NCCL.
_PATIENCE_S = 900
_MOST_FUTILE_RESTARTS = 3
_GRACE_S = 10
_STEPS_KEPT_AFTERWARDS = 1000
_LOSSES_KEPT_AT_EACH_END = 10


class _Report(msgspec.Struct, kw_only=True):
    """One node's news in one round. Its times are by that node's clock, as `now` is."""

    host: str
    now: float
    printed: Printed
    ranks: list[int]
    new_rank: bool
    spared_rank_ended: bool
    has_frozen_rank: bool
    targets: list[str]  # The faults that this node could deliver.
    exit_code: int | None
    signalled: bool


class _Node:
    """The job's processes on this node."""

    def __init__(self, job: Command, output: JobOutput, faults: Sequence[Fault]) -> None:
        self._job, self._output, self._faults = job, output, faults
        self._processes = job.processes()
        self._ranks: list[Rank] = []
        self._seen: set[Rank] = set()
        self._spared: list[Rank] = []
        self._frozen: list[Rank] = []
        self._scanned = 0.0
        self._has_printed = False
        self._own_hosts = [f.target for f in faults if isinstance(f.target, str) and f.hits(0)]

    def report(self, wait_s: float, recovering: bool) -> _Report:
        exit_code = self._job.wait(0)  # First, so that its last output is in this report.
        printed = self._output.take(wait_s)
        # A new rank must be known by the first step that it prints.
        urgent = printed.steps and (recovering or not self._has_printed)
        self._has_printed |= bool(printed.steps)
        if urgent or time.monotonic() - self._scanned > _SCAN_S:
            self._processes = self._job.processes()
            self._ranks, self._scanned = find_ranks(self._processes), time.monotonic()
        new = set(self._ranks) - self._seen
        self._seen |= new
        return _Report(
            host=socket.gethostname(),
            now=time.monotonic(),
            printed=printed,
            ranks=[rank.number for rank in self._ranks],
            new_rank=bool(new),
            spared_rank_ended=recovering and not all(rank.is_alive() for rank in self._spared),
            has_frozen_rank=any(rank.is_alive() for rank in self._frozen),
            targets=[str(fault) for fault in self._faults if self._victims(fault)],
            exit_code=exit_code,
            signalled=self._job.signalled,
        )

    def deliver(self, faults: Sequence[Fault]) -> list[int]:
        victims = {rank: fault.kind for fault in faults for rank in self._victims(fault)}
        self._frozen = [rank for rank, kind in victims.items() if kind == "freeze"]
        self._spared = [rank for rank in self._ranks if rank not in victims]
        return [
            rank.number
            for rank, kind in victims.items()
            if signal_rank(rank, kind, self._processes)
        ]

    def _victims(self, fault: Fault) -> list[Rank]:
        whole_host = fault.target in self._own_hosts
        return [rank for rank in self._ranks if whole_host or rank.number == fault.target]


class _Rehearsal:
    def __init__(self, session: Session, plan: CommandPlan, node: _Node) -> None:
        self.history = History(nodes=session.peers.node_count)
        self._session, self._plan, self._node = session, plan, node
        self._pending = list(plan.faults)
        self._began: float | None = None
        self._recovering = False
        self._recovered_at_count = 0
        self._missing_since: float | None = None
        self._furthest = -1
        self._stepped_since_launch = False
        self._failed_since_step = False
        self._losses_when_settled = 0

    def run(self) -> Stop:
        wait_s = max(_ROUND_S, _ROUND_PER_NODE_S * self._session.peers.node_count)
        while True:
            reports = self._session.gather(self._node.report(wait_s, self._recovering), _Report)
            self._record(reports)
            if stop := self._reason_to_stop(reports) or self._deliver_due_faults(reports):
                return stop

    def _record(self, reports: list[_Report]) -> None:
        history = self.history
        self._began = self._began or reports[0].now
        history.now = reports[0].now - self._began
        for number, report in enumerate(reports):
            self._record_output(report.printed, shift_s=history.now - report.now)
            ended = report.exit_code is not None and number not in history.exits
            if ended:
                history.exits[number] = Exit(report.host, report.exit_code or 0, history.now)
            if history.injections:
                self._record_reaction(report, ended)
        for injection in history.injections[-1:]:
            injection.still_frozen = any(report.has_frozen_rank for report in reports)
        count = sum(len(report.ranks) for report in reports)
        history.most_ranks = max(history.most_ranks, count)
        if any(report.printed.launch_failed for report in reports):
            history.launch_failed_at = history.now
        if any(report.new_rank for report in reports) and self._stepped_since_launch:
            has_recovered = bool(history.injections) and not self._recovering
            # With no error, it is the next stage of a script.
            history.futile_restarts += has_recovered and self._failed_since_step
            self._stepped_since_launch = False
        if any(report.printed.steps for report in reports):
            history.last_ranks = count or history.last_ranks
            self._stepped_since_launch, self._failed_since_step = True, False
            if (latest := history.steps[-1].number) > self._furthest or not history.injections:
                self._furthest, history.futile_restarts = latest, 0
            self._check_recovery()
        if any(report.printed.has_error or report.printed.launch_failed for report in reports):
            self._failed_since_step = True

    def _record_output(self, printed: Printed, shift_s: float) -> None:
        """Once nothing is left to find out, only the latest lines are kept: jobs run for days."""
        history = self.history
        settled = not (self._pending or self._recovering) and (
            len(history.steps) > self._recovered_at_count + _STEPS_KEPT_AFTERWARDS
        )
        for step in printed.steps:
            series = history.series.setdefault(step.series, [])
            if settled and series:
                series.pop()
            series.append(msgspec.structs.replace(step, time=step.time + shift_s))
        for loss in printed.losses:
            history.losses.append(msgspec.structs.replace(loss, time=loss.time + shift_s))
        if settled:
            kept = _LOSSES_KEPT_AT_EACH_END
            del history.losses[self._losses_when_settled + kept : -kept]
        else:
            self._losses_when_settled = len(history.losses)

    def _record_reaction(self, report: _Report, ended: bool) -> None:
        injection, now = self.history.injections[-1], self.history.now
        failed = ended and report.exit_code != 0
        reacted = failed or report.spared_rank_ended or report.printed.has_error
        if injection.noticed is None and self._recovering and (reacted or report.new_rank):
            injection.noticed = now
        if injection.restarted is None and report.new_rank:
            first_step = min((step.time for step in report.printed.steps), default=report.now)
            injection.restarted = now - (report.now - first_step) - 1e-6

    def _check_recovery(self) -> None:
        if self._recovering and (downtime_s := outages(self.history)[-1].downtime_s) is not None:
            self._recovering, self._recovered_at_count = False, len(self.history.steps)
            self._note(f"The job is making steps again after {format_duration(downtime_s)}.")
            if not self._pending:
                self._note("It runs on to its end. Ctrl-C ends it now, and shows the result.")

    def _reason_to_stop(self, reports: list[_Report]) -> Stop | None:
        history, deadline_s = self.history, self._plan.deadline_s
        if any(report.signalled for report in reports):
            return "interrupted"
        if len(history.exits) == len(reports):
            return "ended"
        if deadline_s is not None:
            return "deadline" if history.now > deadline_s else None
        if history.futile_restarts >= _MOST_FUTILE_RESTARTS:
            return "deadline"
        signs = [one.time for one in history.injections] + [
            step.time for step in history.steps[-1:]
        ]
        signs += [min(fault.after_s, history.now) for fault in self._pending if fault.after_s]
        return "deadline" if history.now - max(signs, default=0) > _PATIENCE_S else None

    def _deliver_due_faults(self, reports: list[_Report]) -> Stop | None:
        """A fault waits until the job has come back from the one before."""
        history = self.history
        due = [] if self._recovering else [fault for fault in self._pending if self._is_due(fault)]
        found = {target for report in reports for target in report.targets}
        missing = [fault for fault in due if str(fault) not in found]
        if missing and (history.steps or history.most_ranks):
            self._missing_since = self._missing_since or history.now
            if history.now - self._missing_since > _MISSING_RANK_S:
                return "no target"
        if not due or missing:
            return None
        self._missing_since = None
        hit = self._session.gather(self._node.deliver(due), list[int])
        if ranks := sorted(rank for node in hit for rank in node):
            history.injections.append(Injection(list(map(str, due)), ranks, history.now))
            self._pending = [fault for fault in self._pending if fault not in due]
            self._recovering = True
            self._note(f"Delivered {listed(map(str, due))}.")
        return None

    def _is_due(self, fault: Fault) -> bool:
        if fault.after_s is not None:
            return self.history.now >= fault.after_s
        return any(step.number >= (fault.step or 0) for step in self.history.steps[-1:])

    def _note(self, message: str) -> None:
        if self._session.leader:
            self._session.note(f"netcfg: {message}")


def job_output(plan: CommandPlan) -> JobOutput:
    return JobOutput(
        compile_pattern("--progress", plan.progress, r"iteration (\d+)"),
        compile_pattern("--loss", plan.loss, r"loss: (\S+)"),
    )


def command_trial(
    session: Session, plan: CommandPlan, words: Sequence[str], output: JobOutput, stdout: int
) -> tuple[TrialResult, bool]:
    """The result, and whether a signal ended the trial. The job's output goes to `stdout`."""
    session.require_same_plan(plan)
    # Python holds back what it prints to a pipe, which would hide when each step was done.
    environment = {"PYTHONUNBUFFERED": "1", **session.environment}
    result, stop = TrialResult(), None
    with Command(words, environment, output.feed, stdout) as job:
        try:
            with session.recording(result):
                rehearsal = _Rehearsal(session, plan, _Node(job, output, plan.faults))
                stop = rehearsal.run()
                lines = session.gather(output.other_lines(), list[str])
                run, result.findings = judge(plan, rehearsal.history, stop, lines)
                result.runs.append(run)
        finally:
            job.end(_GRACE_S)
    interrupted = stop == "interrupted"
    result.complete &= not interrupted or result.runs[0].recovered
    return result, interrupted
