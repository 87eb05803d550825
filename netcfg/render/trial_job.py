"""The trial of a user's own job, for a terminal."""

from netcfg.render import text
from netcfg.results.trial import FailureCost, Outage, OwnJob, TrialRun
from netcfg.units import counted, format_duration, format_number

_INDENT = "  "


def outcome(run: TrialRun, job: OwnJob) -> str:
    states = {outage.training for outage in job.outages}
    if not job.outages:
        return "no fault took place"
    if not run.recovered:
        return "NOT recovered"
    if "began again" in states:
        return "came back, but its training BEGAN AGAIN"
    if "diverged" in states:
        return "came back, but its loss is NOT A NUMBER"
    if run.verified:
        return "recovered, and kept its training"
    return "recovered; whether it kept its weights was not checked"


def details(run: TrialRun, job: OwnJob) -> str:
    end = "stopped by the trial" if job.exit_code is None else f"exit code {job.exit_code}"
    facts = [("Faults", ", ".join(run.faults)), ("Outcome", outcome(run, job))]
    if run.recovered:
        facts += [("Loss", _loss(outage)) for outage in job.outages]
    if job.step_s is not None:
        facts.append(("Steps", _pace(job, job.step_s)))
    if run.recovered and run.survivors < run.nproc:
        facts.append(("Ranks", f"it went on with {run.survivors} of {run.nproc}"))
    facts.append(("End", f"{end}, at step {run.steps}" if job.progress else end))
    return text.sections(text.facts(facts, _INDENT), _outages(job), _cost(job.cost))


def _pace(job: OwnJob, step_s: float) -> str:
    pace = f"{format_duration(step_s)} each"
    if job.steps_per_line > 1:
        pace += f"; the job prints one in {job.steps_per_line}, so counts may be off by that many"
    return pace


def _loss(outage: Outage) -> str:
    if outage.training == "began again" and outage.expected_loss is None:
        return "not compared, since the steps began again"
    if outage.training == "diverged":
        return "not a number after the fault"
    if outage.expected_loss is None or outage.first_loss is None or outage.resumed_loss is None:
        return "too few values before and after the fault; give --loss REGEX, or a later fault"
    unclear = "; that does not show which it went on from" * (outage.training == "unknown")
    return (
        f"{outage.resumed_loss:.4g} after the fault, {outage.expected_loss:.4g} at those steps "
        f"before it, and {outage.first_loss:.4g} at first{unclear}"
    )


def _outages(job: OwnJob) -> str:
    header = ["fault", "at step", "detected", "new ranks", "resumed", "caught up", "steps lost"]
    rows = []
    for one in job.outages:
        times = (one.detect_s, one.restart_s, one.downtime_s, one.catch_up_s)
        durations = ["-" if time is None else format_duration(time) for time in times]
        step, lost = ("-" if count is None else str(count) for count in (one.step, one.steps_lost))
        rows.append([", ".join(one.faults), step, *durations, lost])
    if not rows:
        return ""
    legend = text.paragraph("Times count from the fault. Lost steps are done twice.", _INDENT)
    return f"{text.table(header, rows, range(1, 7), _INDENT)}\n{legend}"


def _percent(share: float) -> str:
    return "under 0.01%" if share < 1e-4 else f"{format_number(100 * share)}%"


def _cost(cost: FailureCost | None) -> str:
    if cost is None:
        return ""
    facts = [("Downtime alone", f"{_percent(cost.downtime_share)} of the time")]
    if cost.checkpoint_s is None or cost.best_interval_s is None or cost.best_share is None:
        facts.append(("Best interval", "not known: no checkpoint was seen; give --checkpoint-time"))
    else:
        source = "the pause in its steps" if cost.checkpoint_measured else "--checkpoint-time"
        steps = cost.best_interval_steps
        best = format_duration(cost.best_interval_s)
        best += f" ({counted(steps, 'step')})" if steps else ""
        facts += [
            ("One checkpoint", f"{format_duration(cost.checkpoint_s)}, from {source}"),
            ("Best interval", f"{best}, which loses {_percent(cost.best_share)} in all"),
        ]
    if cost.interval_steps and cost.share is not None:
        own = f"{counted(cost.interval_steps, 'step')}, which loses {_percent(cost.share)} in all"
        facts.append(("Your interval", own))
    title = text.heading(f"Estimate, for a failure every {format_duration(cost.mtbf_s)}")
    return f"{title}\n{text.facts(facts, _INDENT)}"
