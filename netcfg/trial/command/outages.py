"""Finds, in a job's progress lines, where it went on after each fault."""

import bisect
import math
import statistics
from itertools import pairwise

from netcfg.results.trial import Outage, Training
from netcfg.trial.command.history import History, Injection, Pace, first_of_each
from netcfg.trial.command.output import NEARLY_DONE, Loss, Step

# Ranks that were spared may finish this many progress lines before they miss the lost one.
_LINES_IN_FLIGHT = 2
# Ranks that do not wait for each other go on until their launcher ends them.
_LAUNCHER_REACTS_S = 5
_PIPES_DIFFER_S = 0.1
_LOSSES_COMPARED = 3
# The loss must have moved by this many times its noise for a return to the start to show.
_LEAST_SIGNAL = 5
_DIGITS = 3


def outages(history: History) -> list[Outage]:
    ends = [injection.time for injection in history.injections[1:]] + [math.inf]
    return [_outage(history, one, end) for one, end in zip(history.injections, ends, strict=False)]


def pace_before_faults(history: History) -> Pace:
    """Or afterwards, where the job had printed too little by then."""
    until = history.injections[0].time if history.injections else math.inf
    pace = Pace.of([step for step in history.steps if step.time <= until])
    return pace if pace.step_s else Pace.of([step for step in history.steps if step.time > until])


def _outage(history: History, injection: Injection, end: float) -> Outage:
    def since_fault(time: float | None) -> float | None:
        return None if time is None else round(max(time - injection.time, 0), _DIGITS)

    steps, stride = [s for s in history.steps if s.time <= end], pace_before_faults(history).stride
    count_before = sum(step.time <= injection.time for step in steps)
    outage = Outage(
        faults=injection.faults,
        ranks=injection.ranks,
        start_s=round(injection.time, _DIGITS),
        step=steps[count_before - 1].number if count_before else None,
        detect_s=since_fault(injection.noticed),
        restart_s=since_fault(injection.restarted),
    )
    position = _first_step_after_restart(injection, steps)
    if (
        position is None
        and not injection.still_frozen
        and _outlasts_the_launcher(history, injection, steps)
    ):
        position = _first_step_in_place(injection, steps, count_before, stride)
    if position is None:
        return outage
    before, after, resumed = steps[:position], steps[position:], steps[position]
    if injection.noticed is not None and injection.noticed > resumed.time:
        outage.detect_s = None  # That sign was about something else.
    if injection.restarted is not None and injection.restarted > resumed.time:
        outage.restart_s = None
    furthest = max((s.number for s in before[max(count_before - 1, 0) :]), default=None)
    outage.downtime_s, outage.resumed_step = since_fault(resumed.time), resumed.number
    outage.steps_lost = 0 if furthest is None else max(furthest - resumed.number + stride, 0)
    outage.catch_up_s = since_fault(
        next((step.time for step in after if step.number >= (furthest or 0)), None)
    )
    if before and _counts_from_the_start(before, resumed, stride):
        outage.training, outage.steps_lost = "began again", _steps_done(before)
    elif before:
        _compare_losses(outage, [one for one in history.losses if one.time <= end], before, after)
    return outage


def _first_step_after_restart(injection: Injection, steps: list[Step]) -> int | None:
    restarted = math.inf if injection.restarted is None else injection.restarted
    return next((index for index, step in enumerate(steps) if step.time > restarted), None)


def _outlasts_the_launcher(history: History, injection: Injection, steps: list[Step]) -> bool:
    codes = [one.code for one in history.exits.values()]
    succeeded = len(codes) == history.nodes and not any(codes)
    if hides_a_failure(history) or any(map(_falls_short, steps[-1:])):
        succeeded = False
    return succeeded or any(step.time > injection.time + _LAUNCHER_REACTS_S for step in steps[-1:])


def hides_a_failure(history: History) -> bool:
    """A script exits with the code of its last command, whatever became of the launch before."""
    if history.launch_failed_at is None or not history.steps:
        return False
    last = history.steps[-1]
    return last.number != last.total and last.time < history.launch_failed_at + _PIPES_DIFFER_S


def _falls_short(last: Step) -> bool:
    return last.number < NEARLY_DONE * (last.total or 0)


def _first_step_in_place(
    injection: Injection, steps: list[Step], count_before: int, stride: int
) -> int | None:
    """For a job that goes on without new ranks: the line after its longest pause."""
    later = range(count_before, len(steps))
    in_flight = (steps[count_before - 1].number if count_before else 0) + _LINES_IN_FLIGHT * stride
    last = next((index for index in later if steps[index].number > in_flight), None)
    if last is None:
        return None
    times = {index: steps[index].time for index in later} | {count_before - 1: injection.time}
    return max(range(count_before, last + 1), key=lambda index: times[index] - times[index - 1])


def _counts_from_the_start(before: list[Step], resumed: Step, stride: int) -> bool:
    return resumed.number <= _near_start(before[0], stride) < before[-1].number


def _near_start(first: Step, stride: int) -> int:
    return min(first.number + stride // 2, 2 * stride)


def is_too_early(outage: Outage, history: History, stride: int) -> bool:
    """Whether it went back to its first line, but had hardly left it."""
    if not outage.steps_lost or outage.resumed_step is None or outage.training != "unknown":
        return False
    return outage.resumed_step <= _near_start(history.steps[0], stride)


def _steps_done(before: list[Step]) -> int:
    return before[-1].number + (before[0].number == 0)  # Some count from 0.


def _compare_losses(
    outage: Outage, losses: list[Loss], before: list[Step], after: list[Step]
) -> None:
    """A job can restore its step counter and still start from fresh weights."""
    old = [
        (loss.time, loss.value) for loss in losses if before[0].time <= loss.time < after[0].time
    ]
    times = [time for time, value in old if value is not None]
    values = [value for _, value in old if value is not None]
    later = [loss.value for loss in losses if loss.time >= after[0].time]
    new = [value for value in later if value is not None][:_LOSSES_COMPARED]
    # Mixed precision can skip a step or two, but a model that has diverged stays so.
    if values and set(later[-_LOSSES_COMPARED:]) == {None}:
        outage.training = "diverged"
        return
    if len(values) < 2 * _LOSSES_COMPARED or not new:
        return
    # Where the first run stood at the step from which this one goes on.
    same_step = next((s for s in first_of_each(before) if s.number >= after[0].number), before[-1])
    first = min(bisect.bisect_left(times, same_step.time), len(values) - len(new))
    outage.first_loss = statistics.median(values[: len(new)])
    outage.expected_loss = statistics.median(values[first : first + len(new)])
    outage.resumed_loss = statistics.median(new)
    outage.training = _training(
        outage.first_loss, outage.expected_loss, outage.resumed_loss, values
    )


def _training(first: float, expected: float, resumed: float, values: list[float]) -> Training:
    changes = [b - a for a, b in pairwise(values)]
    noise = statistics.median(abs(b - a) for a, b in pairwise(changes)) / 2
    if abs(first - expected) <= _LEAST_SIGNAL * noise:
        return "unknown"
    share_lost = (resumed - expected) / (first - expected)
    return "began again" if share_lost > 0.6 else "continued" if share_lost < 0.3 else "unknown"
