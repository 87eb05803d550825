"""What the launches so far say: what to try next, which changes earn their place, and how well."""

import math
from collections import Counter

import numpy as np

from netcfg.results.model import OK, Axis, Effect, Launch, Plan, Result
from netcfg.sweep.relevance import idle_axes
from netcfg.sweep.scoring import score_for
from netcfg.sweep.search.failures import draw_causes
from netcfg.sweep.search.regression import Array, Regression, Terms
from netcfg.sweep.search.space import Choice, choice_of

# Gains and costs are differences of log time: 0.01 is 1%.
_LEAST_GAIN = 0.015
# A change is kept if its expected gain is this, times the risk that it is needless, or more.
_GAIN_PER_RISK = 0.15
_RISK_TO_STOP = 0.03
_COST_OF_A_CHANGE = 0.005
# A change must beat the baseline's value to be kept, so that value needs launches of its own.
_BASELINES_HEAD_START = 0.02
_RULED_OUT = 100.0
# Doubt beyond the regression's own, of a value that was launched once.
_EXTRA_DOUBT = 0.03
# A variable whose other values promise much less than this stays where it is.
_SMALL_PROMISE = 0.0003
_STEPS_PER_LAUNCH = 3
_TABLES_FOR_GAIN_LEFT = 32
_TABLES_FOR_THE_LEADER = 4  # With one, the leader would wander. With all, it would stick.
_GREED = 1.5  # Above 1, the most promising values get more than their share of launches.


class Beliefs:
    def __init__(self, result: Result, plan: Plan, seed: int) -> None:
        self._result, self._axes, self._score = result, plan.axes, score_for(plan)
        self._random = np.random.default_rng(seed)
        self._terms = Terms([len(axis.values) + 1 for axis in plan.axes])
        self._regression = Regression(self._terms, self._random)
        self._is_change = np.ones(self._terms.size)
        self._is_change[self._terms.first_row] = 0
        self.baseline: Choice = (0,) * len(plan.axes)

    def update(self) -> None:
        """Reads the search's launches, of which one must have worked. Confirmations stay out."""
        launches: list[tuple[Choice, Launch]] = [
            (choice_of(self._axes, point.settings), launch)
            for point in self._result.all_points()
            for launch in point.launches
        ]
        launches.sort(key=lambda pair: pair[1].repeat)
        good = [(choice, launch) for choice, launch in launches if launch.status == OK]
        self._regression.observe([c for c, _ in good], [self._score(one) for _, one in good])
        self.worked = Counter(choice for choice, _ in good)
        self._failed = Counter(choice for choice, launch in launches if launch.status != OK)
        self._tries = self._terms.indicators([choice for choice, _ in launches]).sum(axis=0)
        self._successes = self._terms.indicators(list(self.worked.elements())).sum(axis=0)
        idle = np.array([bool(reason) for reason in idle_axes(self._result)])
        # Corruption can be rare, so a later good launch does not clear a value.
        corrupt = [c for c, one in launches if any(sample.wrong for sample in one.samples)]
        suspects = self._terms.indicators([self.baseline, *corrupt]).any(axis=0)
        self._is_idle = idle[self._terms.axis_of_row]
        self._excluded = (self._is_idle | suspects) * self._is_change

    def worth_trying(self) -> Choice:
        """A choice that may be the best, with each variable that is in doubt put to the test.

        Thompson sampling alone would mostly repeat the best values. To tell which of two is
        better, both need launches, and one launch can serve that contest on every variable.
        """
        tables, ruled_out = self.draw(_STEPS_PER_LAUNCH), self._ruled_out()
        ruled_out += _RULED_OUT * np.diag(self._retried_later(ruled_out))
        tables += np.diag(_BASELINES_HEAD_START * self._is_change)
        few = tables[self._random.choice(len(tables), _TABLES_FOR_THE_LEADER)]
        leader = self._best_allowed(few.mean(axis=0) + ruled_out)
        # With Gumbel noise, the largest is a random pick in proportion to the weights.
        urgency = _GREED * np.log(self._weights(tables + ruled_out, leader))
        urgency += self._random.gumbel(size=len(urgency))
        urgency[self._successes == 0] = urgency.max() + 1  # These come before any estimate.
        return self._best_allowed(ruled_out - np.diag(urgency))

    def draw(self, steps: int) -> Array:
        return self._regression.draw(steps)

    def answer(self, tables: Array) -> Choice:
        """The best choice, less every change that does not earn its place."""
        choice = self._best_on_average(tables)
        while changes := self._gains_of_changes(tables, choice):
            worth = {
                axis: gains.mean() - _GAIN_PER_RISK * _risk(gains)
                for axis, gains in changes.items()
            }
            weakest = min(worth, key=worth.__getitem__)
            if worth[weakest] >= 0:
                break
            choice = _with_value(choice, weakest, 0)
        return choice

    def is_sure_of(self, tables: Array, choice: Choice) -> bool:
        changes = self._gains_of_changes(tables, choice)
        return all(_risk(gains) <= _RISK_TO_STOP for gains in changes.values())

    def gain_left(self, tables: Array, choice: Choice) -> float:
        """The ratio by which some other choice may be faster: the 90th percentile."""
        tables = tables[:: max(len(tables) // _TABLES_FOR_GAIN_LEFT, 1)]
        bests = self._terms.minima(tables + self._ruled_out(), self._random)
        gains = [
            self._gains(table, best, choice) for table, best in zip(tables, bests, strict=True)
        ]
        return math.exp(max(float(np.quantile(gains, 0.9)), 0))

    def values_not_tried(self) -> int:
        return int(((self._tries == 0) & (self._excluded == 0)).sum())

    def values_ruled_out(self) -> list[str]:
        """Those of a launch with wrong data, and those that have only failed."""
        lost = (self._excluded > 0) | ((self._tries > 0) & (self._successes == 0))
        return [
            f"{axis.name}={value}" + (f" for {axis.op}" if axis.op else "")
            for index, axis in enumerate(self._axes)
            for number, value in enumerate(axis.values, 1)
            if lost[row := self._terms.row(index, number)] and not self._is_idle[row]
        ]

    def only_baseline_is_left(self) -> bool:
        usable = self._successes * self._is_change * (self._excluded == 0)
        return self.all_values_are_measured() and not usable.any()

    def all_values_are_measured(self) -> bool:
        """Apart from those that are excluded, or that only ever fail."""
        broken = (self._successes == 0) & (self._tries >= 2)
        return bool(((self._successes > 0) | broken | (self._excluded > 0)).all())

    def estimate(self, tables: Array, choice: Choice, against: Choice) -> list[float]:
        """A ratio of speeds, and the ends of its 95% interval."""
        gains = self._gains(tables, choice, against)
        return [math.exp(gain) for gain in (gains.mean(), *np.quantile(gains, [0.025, 0.975]))]

    def effects(self, tables: Array, answer: Choice) -> list[Effect]:
        """Of each axis that was measured: the answer's value, or else the best of the others."""
        effects = []
        for index, axis in enumerate(self._axes):
            unchanged = _with_value(answer, index, 0)
            estimates = {
                number: self.estimate(tables, _with_value(answer, index, number), unchanged)
                for number in self._measured_values(index, axis)
            }
            if estimates:
                number = answer[index] or max(estimates, key=estimates.__getitem__)
                ratio, low, high = estimates[number]
                value, chosen = axis.values[number - 1], bool(answer[index])
                effects.append(Effect(axis.name, axis.op, value, chosen, ratio, low, high))
        return sorted(effects, key=lambda effect: (not effect.chosen, -effect.ratio))

    def _weights(self, tables: Array, leader: Choice) -> Array:
        """For each value, how much one more launch would help to choose within its variable."""
        terms, launches = self._terms, self._successes + 1
        leading_rows = terms.first_row + leader
        log_times = terms.evaluate(tables, self._neighbours(leader))
        gains = log_times[:, leading_rows[:1]] - log_times
        gains += self._random.normal(0, _EXTRA_DOUBT / np.sqrt(launches), gains.shape)
        promise = np.maximum(gains, 0).mean(axis=0)
        promise[leading_rows] = 0
        # In each contest, the side with fewer launches gets more of the weight.
        leaders_share = launches / (launches + launches[leading_rows][terms.axis_of_row])
        weights: Array = promise * (1 - leaders_share) + 1e-9
        weights[leading_rows] += _SMALL_PROMISE + np.bincount(
            terms.axis_of_row, promise * leaders_share
        )
        return weights

    def _retried_later(self, ruled_out: Array) -> Array:
        """All but one of the values that have only failed: together they would fail again."""
        waiting: Array = (self._tries > 0) * (self._successes == 0) * (np.diag(ruled_out) == 0)
        if waiting.any():
            waiting[self._random.choice(np.flatnonzero(waiting))] = 0
        return waiting

    def _neighbours(self, choice: Choice) -> list[Choice]:
        """For each row of a table, the choice with that value."""
        return [
            _with_value(choice, axis, value)
            for axis, count in enumerate(self._terms.value_counts)
            for value in range(count)
        ]

    def _measured_values(self, index: int, axis: Axis) -> list[int]:
        rows = {number: self._terms.row(index, number) for number in range(1, len(axis.values) + 1)}
        return [n for n, row in rows.items() if self._successes[row] and not self._excluded[row]]

    def _best_on_average(self, tables: Array) -> Choice:
        costs = _COST_OF_A_CHANGE * self._is_change + _RULED_OUT * (self._successes == 0)
        return self._best_allowed(tables.mean(axis=0) + np.diag(costs) + self._ruled_out())

    def _gains_of_changes(self, tables: Array, choice: Choice) -> dict[int, Array]:
        """By axis, for each change that could be undone: what it gains under each table."""
        undone = {axis: _with_value(choice, axis, 0) for axis, value in enumerate(choice) if value}
        return {
            axis: self._gains(tables, choice, without)
            for axis, without in undone.items()
            if self._may_launch(without)
        }

    def _gains(self, tables: Array, choice: Choice, against: Choice) -> Array:
        log_times = self._terms.evaluate(tables, [against, choice])
        return log_times[..., 0] - log_times[..., 1]

    def _ruled_out(self) -> Array:
        causes = draw_causes(self._terms, self._failed.elements(), self.worked, self._random)
        causes += np.diag(self._excluded)
        return _RULED_OUT * causes

    def _best_allowed(self, table: Array) -> Choice:
        (best,) = self._terms.minima(table[None], self._random)
        if self._may_launch(best):
            return best
        allowed = [*filter(self._may_launch, self._neighbours(best)), self.baseline]
        return allowed[int(self._terms.evaluate(table, allowed).argmin())]

    def _may_launch(self, choice: Choice) -> bool:
        """One failure may be chance."""
        has_excluded_value = (self._terms.indicators([choice]) @ self._excluded).any()
        return not has_excluded_value and self._failed[choice] <= self.worked[choice] + 1


def _risk(gains: Array) -> float:
    """The chance that a change is needless."""
    return float((gains <= _LEAST_GAIN).mean())


def _with_value(choice: Choice, axis: int, value: int) -> Choice:
    return (*choice[:axis], value, *choice[axis + 1 :])
