"""What the job did on all of its nodes. Times are seconds since it started."""

import bisect
import math
import statistics
from itertools import pairwise

import msgspec
from msgspec.structs import replace

from netcfg.trial.command.output import NEARLY_DONE, Loss, Step

_LINES_FOR_PACE = 20


class Injection(msgspec.Struct):
    """Faults that were delivered together, and the first signs of the job's reaction."""

    faults: list[str]
    ranks: list[int]
    time: float
    noticed: float | None = None  # An error was printed, or a process that was spared ended.
    restarted: float | None = None  # A new rank appeared.
    still_frozen: bool = False


class Exit(msgspec.Struct):
    host: str
    code: int
    time: float


class History(msgspec.Struct):
    nodes: int = 1
    now: float = 0
    series: dict[str, list[Step]] = {}
    losses: list[Loss] = []
    injections: list[Injection] = []
    exits: dict[int, Exit] = {}  # By node.
    most_ranks: int = 0
    last_ranks: int = 0  # When the last step was printed.
    launch_failed_at: float | None = None  # When a launcher last gave up.
    futile_restarts: int = 0  # After the recovery, since the job last got further than before.

    @property
    def steps(self) -> list[Step]:
        """The series that counts training steps. It is not chosen again after the first fault."""
        until = self.injections[0].time if self.injections else self.now
        every = list(self.series.values())

        def preference(steps: list[Step]) -> tuple[bool, bool, bool, bool, bool, float]:
            """A line of its own is surer than a bar, and an outer bar than an inner one."""
            first, count = steps[0], _count_until(steps, until)
            is_inner = first.is_bar and any(_is_under_way(other, first.time) for other in every)
            is_named = not first.is_bar and first.series != "step"
            last = steps[max(count - 1, 0)]
            has_successor = any(last.time < other[0].time <= until for other in every)
            is_preparation = first.is_bar and has_successor and _is_at_its_end(steps, count)
            span_s = last.time - first.time
            return count > 0, is_named, not first.is_bar, not is_preparation, not is_inner, span_s

        steps = max(every, key=preference, default=[])
        restarted = self.injections[0].restarted if self.injections else None
        if not steps or restarted is None or steps[-1].time > restarted:
            return steps
        for other in sorted(every, key=lambda other: other[0].time):
            if other[0].time > max(until, steps[-1].time) and _goes_on(steps, other):
                last = steps[-1]
                done = (last.total or 0) - (other[-1].total or 0)
                steps = steps + [replace(last, time=s.time, number=done + s.number) for s in other]
        return steps


def _count_until(steps: list[Step], time: float) -> int:
    return bisect.bisect_right(steps, time, key=lambda step: step.time)


def _is_under_way(steps: list[Step], time: float) -> bool:
    """Of a bar. One that leaves no trace may never draw its end."""
    count = _count_until(steps, time - 1e-6)
    last = steps[count - 1]
    is_far_on = last.number >= NEARLY_DONE * (last.total or math.inf)
    return last.is_bar and count >= 3 and not (is_far_on or _is_at_its_end(steps, count))


def _is_at_its_end(steps: list[Step], count: int) -> bool:
    """After `count` lines, at most one more is to come."""
    last, stride = steps[count - 1], Pace.of(steps[max(count - _LINES_FOR_PACE, 0) : count]).stride
    return last.number + stride >= (last.total or math.inf)


def _goes_on(first: list[Step], second: list[Step]) -> bool:
    """As `tqdm(range(start, end))` does after a restart: a like bar for the steps that remain."""
    old, new = first[-1], second[-1]
    if not (old.is_bar and new.is_bar and old.total and new.total and old.label == new.label):
        return False
    before, after = (Pace.of(steps[:_LINES_FOR_PACE]) for steps in (first, second))
    is_alike = before.step_s and after.step_s and 1 / 3 < after.step_s / before.step_s < 3
    return bool(is_alike) and 0 < old.total - new.total <= old.number + 2 * before.stride


class Pace(msgspec.Struct):
    """Of a job that runs undisturbed."""

    stride: int = 1  # Steps from one progress line to the next.
    step_s: float | None = None

    @classmethod
    def of(cls, steps: list[Step]) -> "Pace":
        pairs = list(pairwise(first_of_each(steps)))
        if not pairs:
            return cls()
        return cls(
            stride=statistics.median_low(b.number - a.number for a, b in pairs),
            step_s=statistics.median((b.time - a.time) / (b.number - a.number) for a, b in pairs),
        )


def first_of_each(steps: list[Step]) -> list[Step]:
    """Only the lines that went further than any before."""
    kept: list[Step] = []
    for step in steps:
        if not kept or step.number > kept[-1].number:
            kept.append(step)
    return kept
