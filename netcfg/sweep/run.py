"""A sweep or a search from one node's point of view: plan, agree, check, measure and judge."""

import math
import time
from collections.abc import Iterator
from contextlib import closing

import msgspec

from netcfg.cluster.mpi_hosts import MpiHosts, runner_for
from netcfg.cluster.session import Session
from netcfg.cluster.supervisor import Supervisor
from netcfg.findings import without_ignored, worst_first
from netcfg.host.snapshot import Host
from netcfg.nccl.settings import communication_variables
from netcfg.ranks.mpi import Mpiexec
from netcfg.report.ceiling import record_assessment
from netcfg.results.model import OK, Launch, Plan, Result, Search
from netcfg.results.store import load_result, thinned, times_to_store
from netcfg.results.summary import describe_settings, summarise
from netcfg.sweep import checks, resume
from netcfg.sweep.failures import baseline_cannot_run
from netcfg.sweep.plan import Request, make_plan, make_task
from netcfg.sweep.schedule import Step, grid_launches, grid_steps, new_result, run_steps
from netcfg.sweep.search import strategy
from netcfg.sweep.search.planning import SearchRequest, plan_search
from netcfg.sweep.search.verdict import judge_search
from netcfg.sweep.verdict import judge
from netcfg.trial.engines import mpiexec_with_ulfm
from netcfg.trial.faults import with_faults
from netcfg.trial.process_faults import run_trial
from netcfg.trial.ranks.plan import TrialPlan

_TRIAL_RANKS = 4
# A small result is rewritten after every launch, and a larger one no faster than this. So the
# bytes written grow with the run's time, and not with the square of its launches.
_ALWAYS_SAVED_BYTES = 256 * 1024
_SAVED_BYTES_PER_S = 100 * 1024
# Of a search's budget, for the last estimate, the result, the plot and the exit.
_FINISHING_S, _FINISHING_SHARE = 1.5, 0.02


class SweepOptions(msgspec.Struct, kw_only=True):
    request: Request
    search: SearchRequest | None = None
    profile: str | None
    deadline_s: float | None
    trial: bool
    resume: bool
    force: bool
    ignore: list[str]
    mpi_hosts: MpiHosts


def prepare(session: Session, options: SweepOptions) -> Result:
    """The result to fill in: a new one, or the stored one to resume. Nothing is run or written."""
    mine = load_result(session.out) if options.resume and session.out else None
    stored = session.from_leader(mine, Result)
    request = options.request
    if stored:
        request = request.over(resume.stored_plan(stored, searching=bool(options.search)))
    profile = options.profile or (stored.profile if stored else None)
    session.use_profile(profile)
    peers, environment = session.peers, session.environment

    search = None
    if options.search:
        plan, search = plan_search(session, request, options.search, stored)
    else:
        plan = make_plan(request, session.host, peers, environment)
    session.require_agreement(plan)
    # Nodes may start from different values, and must still agree on what the baseline is.
    result = new_result(plan, session.gather(_storable(environment, plan), dict[str, str])[0])
    result.profile, result.hosts = profile, session.gather(session.host, Host)
    if stored and session.leader:
        resume.require_same_sweep(stored, result)
    if stored:
        result = resume.without_killed_launches(stored)
    result.search = search
    times_to_store(plan, _most_launches(result, plan))

    found = checks.check_settings(result, session.host, environment, peers)
    result.findings = without_ignored(found, options.ignore)
    if not options.force:
        checks.refuse_errors(result.findings)
    return result


def measure(session: Session, options: SweepOptions, result: Result) -> None:
    plan, environment = result.plan, session.environment
    assert plan
    result.findings += session.claim_cpus(plan.nproc)
    mpiexec = mpiexec_with_ulfm(environment) if options.trial else None
    with closing(runner_for(plan.backend, session.peers, options.mpi_hosts)) as runner:
        task = make_task(plan, session.host, environment, options.deadline_s)
        supervisor = Supervisor(session.peers, runner, task, plan.nproc, environment)
        supervisor.check()
        if result.search:
            _search(session, options, result, plan, result.search, supervisor)
        else:
            with session.recording(result, resumed=options.resume):
                launch_all(session, result, plan, supervisor, grid_steps(result, plan))
                result.verdict = judge(result, plan)
    if mpiexec and session.leader:
        _run_kill_trials(session, result, mpiexec)

    result.findings += checks.check_launches(result)
    record_assessment(result)
    result.findings = worst_first(result.findings)


def _storable(environment: dict[str, str], plan: Plan) -> dict[str, str]:
    swept = {name: environment[name] for name in plan.variables() if name in environment}
    return communication_variables(environment) | swept


def _most_launches(result: Result, plan: Plan) -> int:
    if result.search:
        return strategy.MOST_SEARCH_LAUNCHES + 2 * (result.search.pairs or strategy.MOST_PAIRS)
    return sum(grid_launches(result, plan))


def _search(
    session: Session,
    options: SweepOptions,
    result: Result,
    plan: Plan,
    search: Search,
    supervisor: Supervisor,
) -> None:
    searcher = strategy.Searcher(result, plan, search)
    assert options.search
    started = options.search.started - search.spent_s  # Of the runs that this one resumes.
    finishing_s = _FINISHING_S + _FINISHING_SHARE * search.budget_s

    def spent_s() -> float:
        return round(time.monotonic() - started, 3)

    def next_proposal() -> strategy.Proposal | None:
        mine = (
            searcher.propose(search.budget_s - finishing_s - spent_s()) if session.leader else None
        )
        return session.from_leader(mine, strategy.Proposal)

    def count_time(steps: Iterator[Step]) -> Iterator[Step]:
        for step in steps:
            search.spent_s = spent_s()
            yield step

    try:
        with session.recording(result, resumed=options.resume):
            steps = count_time(strategy.search_steps(result, next_proposal))
            launch_all(session, result, plan, supervisor, steps)
    except KeyboardInterrupt:
        result.findings += checks.check_launches(result)
        raise
    finally:  # An interrupted search also says what it knows.
        if session.leader:
            searcher.conclude()
        search.spent_s = spent_s()
        result.verdict = judge_search(result, plan, search)
        session.save()


def launch_all(
    session: Session, result: Result, plan: Plan, supervisor: Supervisor, steps: Iterator[Step]
) -> None:
    """Makes and saves a launch for each step."""
    most_times = times_to_store(plan, _most_launches(result, plan))

    def launch(step: Step) -> Launch:
        name = describe_settings(step.point.settings)
        repeat = "" if result.search else f", repeat {step.repeat + 1}"
        left_s = result.search.budget_s - result.search.spent_s if result.search else math.inf
        report(f"{step.action} {name}{repeat}".lstrip(), step.done, step.total, left_s)
        start = time.monotonic()
        record = supervisor.launch(step.point.settings, step.deadline_s)
        record.duration_s = round(time.monotonic() - start, 3)
        for sample in record.samples:
            sample.times_us = thinned(sample.times_us, most_times)
        return record

    next_save = 0.0
    try:
        with session.progress() as report:
            for step in run_steps(result, steps, launch):
                if session.out and time.monotonic() >= next_save:
                    summarise(result)
                    session.save()
                    excess = session.out.stat().st_size - _ALWAYS_SAVED_BYTES
                    next_save = time.monotonic() + excess / _SAVED_BYTES_PER_S
                if (status := step.point.launches[-1].status) != OK:
                    session.note(f"{describe_settings(step.point.settings)}: {status}")
                    # A search ends by itself: the end of its budget may be the cause.
                    if not result.search and baseline_cannot_run(result):
                        return
    finally:
        summarise(result)
        session.save()


def _run_kill_trials(session: Session, result: Result, mpiexec: Mpiexec) -> None:
    """Kills one rank of a DDP job on this host, under each point's settings."""
    plan = with_faults(TrialPlan(nproc=_TRIAL_RANKS), [])
    points = [point for point in result.all_points() if not point.recovery]
    if result.search:
        points = [point for point in points if point.settings in ({}, result.verdict.best)]
    with session.progress() as report:
        for done, point in enumerate(points):
            session.save()
            report(f"killing a rank under {describe_settings(point.settings)}", done, len(points))
            point.recovery = run_trial(plan, mpiexec, session.environment | point.settings)
