"""How a search spends its budget: explore, then confirm the answer on fresh launches.

Node 0 proposes each launch, since the choice depends on its clock. Every node records it.
"""

import os
from collections.abc import Callable, Iterator
from statistics import fmean, median

import msgspec

from netcfg.results.model import (
    NOT_RUN,
    OK,
    Comparison,
    Confirmation,
    Launch,
    Plan,
    Point,
    Result,
    Search,
    Settings,
)
from netcfg.results.summary import update_status
from netcfg.sweep.relevance import idle_axes
from netcfg.sweep.schedule import Step
from netcfg.sweep.scoring import WORTHWHILE_RATIO
from netcfg.sweep.search.space import Choice, settings_of
from netcfg.sweep.search.verdict import FEWEST_PAIRS
from netcfg.sweep.verdict import baseline_of

# The regression's cost grows with the cube of this.
MOST_SEARCH_LAUNCHES = 200
MOST_PAIRS = 10

_LAUNCHES_BETWEEN_STOP_TESTS = 8
_QUICK_STEPS, _FINAL_STEPS = 6, 60
# A launch that takes this many times the usual is no winner, and is ended.
_SLOWEST_FACTOR, _SHORTEST_DEADLINE_S = 5, 15


class Proposal(msgspec.Struct):
    action: str  # "trying", "checking" or "confirming"
    settings: Settings
    launches_left: int  # An estimate, with this one.
    deadline_s: float
    deadline_ends_budget: bool


def search_steps(result: Result, next_proposal: Callable[[], Proposal | None]) -> Iterator[Step]:
    while proposal := next_proposal():
        point = _point_for(result, proposal)
        numbers = [launch.repeat for each in result.launched_points() for launch in each.launches]
        done, number = len(numbers), max(numbers, default=-1) + 1
        total = done + proposal.launches_left
        yield Step(proposal.action, done, total, number, point, proposal.deadline_s)
        failure = point.launches[-1].failure
        if (
            proposal.deadline_ends_budget
            and failure
            and failure.kind in ("hung", "frozen", "stopped")
        ):
            point.launches.pop()  # The settings are not to blame.
            update_status(point)
            return


def _point_for(result: Result, proposal: Proposal) -> Point:
    settings = proposal.settings
    if proposal.action == "confirming":
        pair = result.confirmation = result.confirmation or Confirmation(
            Point(settings=settings, status=NOT_RUN), Point(settings={}, status=NOT_RUN)
        )
        return pair.candidate if settings else pair.baseline
    point = next((point for point in result.all_points() if point.settings == settings), None)
    if not point:
        result.points.append(point := Point(settings=settings, status=NOT_RUN))
    return point


def pairs_to_keep_back(launches_in_budget: float) -> int:
    return min(max(round(launches_in_budget / 12), FEWEST_PAIRS + 1), MOST_PAIRS)


class Searcher:
    """All that matters is in the result, so a new one can resume a stored search."""

    def __init__(self, result: Result, plan: Plan, search: Search, seed: int = 0) -> None:
        # numpy loads only now, and with one thread: its idle threads would spin during a launch.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        from netcfg.sweep.search.beliefs import Beliefs

        self._result, self._plan, self._search = result, plan, search
        self._beliefs = Beliefs(result, plan, seed)
        self._left_s = 0.0
        self._clear_answer: Choice | None = None  # At the last stop test.
        self._is_settled = False

    def propose(self, left_s: float) -> Proposal | None:
        """The next launch, given the time that is left for launches."""
        self._left_s = left_s
        first = baseline_of(self._result).launches[:1]
        if not first:
            usual = self._fewest_launches() + 2 * FEWEST_PAIRS  # No launch has been timed yet.
            return self._proposal("trying", {}, usual) if self._left_s > 0 else None
        if first[0].status != OK or all(idle_axes(self._result)):
            return None
        if not self._result.confirmation:
            self._beliefs.update()
            if proposal := self._explore() or self._launch_answer():
                return proposal
        return self._confirm()

    def conclude(self) -> None:
        """Writes what is known into the result, also of a search that was interrupted."""
        if not self._result.confirmation:  # Otherwise it was done when the candidate was chosen.
            self._search.candidate = None
            if any(one.status == OK for one in self._launches()) and self._plan.axes:
                self._beliefs.update()
                self._record_answer()

    def _explore(self) -> Proposal | None:
        done, beliefs = len(self._launches()), self._beliefs
        left = min(int(self._search_time_s() / self._launch_s()), MOST_SEARCH_LAUNCHES - done)
        if left < 1:
            return None
        if not self._is_settled and done % _LAUNCHES_BETWEEN_STOP_TESTS == 0:
            # Among many values, one that does nothing can look good for a while.
            before, self._clear_answer = self._clear_answer, self._answer_if_clear(_QUICK_STEPS)
            is_repeated = before is not None and before == self._clear_answer
            self._is_settled = is_repeated and before == self._answer_if_clear(_FINAL_STEPS)
        if self._is_settled:
            return None
        choice = beliefs.worth_trying()
        if choice == beliefs.baseline and beliefs.only_baseline_is_left():
            return None
        return self._search_proposal("trying", choice, left)

    def _answer_if_clear(self, steps: int) -> Choice | None:
        """Where little is left to gain, and no change is in doubt."""
        beliefs = self._beliefs
        if len(self._launches()) < self._fewest_launches() or not beliefs.all_values_are_measured():
            return None
        tables = beliefs.draw(steps)
        answer = beliefs.answer(tables)
        is_sure = beliefs.is_sure_of(tables, answer)
        return answer if is_sure and beliefs.gain_left(tables, answer) < WORTHWHILE_RATIO else None

    def _fewest_launches(self) -> int:
        return 8 + sum(len(axis.values) for axis in self._plan.axes)

    def _launch_answer(self) -> Proposal | None:
        """An answer that was only predicted may fail, so it gets one launch while time allows."""
        answer = self._record_answer()
        has_time = self._left_s >= (2 * FEWEST_PAIRS + 3) * self._launch_s()
        if self._search.candidate and not self._beliefs.worked[answer] and has_time:
            return self._search_proposal("checking", answer, 1)
        return None

    def _record_answer(self) -> Choice:
        beliefs, search = self._beliefs, self._search
        tables = beliefs.draw(_FINAL_STEPS)
        answer = beliefs.answer(tables)
        ratio, low, high = beliefs.estimate(tables, answer, beliefs.baseline)
        search.candidate = Comparison(self._settings(answer), ratio, low, high)
        if ratio < WORTHWHILE_RATIO:
            answer, search.candidate = beliefs.baseline, None
        search.effects = beliefs.effects(tables, answer)
        search.gain_left = beliefs.gain_left(tables, answer)
        search.values_not_tried = beliefs.values_not_tried()
        search.values_ruled_out = beliefs.values_ruled_out()
        return answer

    def _confirm(self) -> Proposal | None:
        """Pairs in mirrored order, which cancels a steady trend. Only time decides their number."""
        pair, candidate = self._result.confirmation, self._search.candidate
        points = [pair.candidate, pair.baseline] if pair else []
        if not candidate or any(point.status not in (OK, NOT_RUN) for point in points):
            return None
        done = sum(len(point.launches) for point in points)
        affordable = done + int(self._left_s / self._launch_s())
        total = max(min(affordable // 2, self._search.pairs or MOST_PAIRS) * 2, done + done % 2)
        if done >= total or total < 2 * FEWEST_PAIRS or self._left_s <= 0:
            return None
        settings = candidate.settings if done % 4 in (0, 3) else {}
        return self._proposal("confirming", settings, total - done)

    def _search_proposal(self, action: str, choice: Choice, left: int) -> Proposal:
        usual_s = median(one.duration_s for one in self._launches() if one.status == OK)
        slowest_s = max(_SLOWEST_FACTOR * usual_s, _SHORTEST_DEADLINE_S)
        deadline_s = min(slowest_s, max(self._search_time_s(), 3 * usual_s))
        return self._proposal(action, self._settings(choice), left + 2 * self._pairs(), deadline_s)

    def _proposal(
        self, action: str, settings: Settings, left: int, deadline_s: float = float("inf")
    ) -> Proposal:
        return Proposal(
            action, settings, left, min(deadline_s, self._left_s), self._left_s < deadline_s
        )

    def _settings(self, choice: Choice) -> Settings:
        return settings_of(self._plan.axes, choice, self._result.environment)

    def _launches(self) -> list[Launch]:
        return [launch for point in self._result.all_points() for launch in point.launches]

    def _launch_s(self) -> float:
        """How long the next launch should take, from the latest that worked."""
        points = self._result.launched_points()
        launches = [one for point in points for one in point.launches if one.status == OK]
        latest = sorted(launches, key=lambda launch: launch.repeat)[-12:]
        return max(fmean(launch.duration_s for launch in latest), 0.001)

    def _pairs(self) -> int:
        return self._search.pairs or pairs_to_keep_back(self._search.budget_s / self._launch_s())

    def _search_time_s(self) -> float:
        kept_back_s = min((2 * self._pairs() + 1) * self._launch_s(), self._search.budget_s / 2)
        return self._left_s - kept_back_s
