"""How many calls make a training step. A dump does not mark where one ends."""

import numpy as np

from netcfg.diagnose.waits.groups import Integers, column
from netcfg.diagnose.waits.lateness import Timeline
from netcfg.logs.dumps.flight_recorder import Dump

FEWEST_STEPS = 4
_LONGEST_CYCLE = 512
_LEAST_CORRELATION = 0.6


def step_lengths(line: Timeline) -> list[int]:
    """By the cycle of calls, and also by a rarer mark where there is one.

    A step's calls can be nearly all alike. Then a large reduction shows its end, or with DDP's
    buckets only the pause before the first one.
    """
    by_kind = _cycle_of_calls(line.dump)
    gaps = np.diff(np.cumsum(line.usual_gaps())[::by_kind])
    return sorted({by_kind, max(_spacing_of_gradients(line.dump), by_kind * _rhythm(gaps))})


def _cycle_of_calls(dump: Dump) -> int:
    """A barrier after every few cycles belongs to a checkpoint, and does not end a step."""
    kinds = column(dump.kind_indexes)
    is_barrier = np.array(["barrier" in kind.operation for kind in dump.kinds])[kinds]
    inner = cycle_length(kinds[~is_barrier])
    if inner and is_barrier.sum() * inner * FEWEST_STEPS <= len(kinds):
        return inner
    return cycle_length(kinds) or 1


def _spacing_of_gradients(dump: Dump) -> int:
    """The barrier of a checkpoint and the sum of a metric can be as regular, but are small."""
    kinds = column(dump.kind_indexes)
    counts = np.bincount(kinds)
    usual_elements, spacing = dump.kinds[int(counts.argmax())].input_elements, 1
    for number in np.flatnonzero(counts >= FEWEST_STEPS - 1):
        kind, apart = dump.kinds[number], np.diff(np.flatnonzero(kinds == number))
        is_large = "reduce" in kind.operation and kind.input_elements > usual_elements
        if is_large and np.ptp(apart) == 0 and apart[0] * (counts[number] + 1) >= len(kinds):
            spacing = max(spacing, int(apart[0]))
    return spacing


def cycle_length(values: Integers) -> int | None:
    """After how many calls the latest ones repeat."""
    recent = values[-FEWEST_STEPS * _LONGEST_CYCLE :]
    matches = {}
    for length in range(1, min(len(recent) // 2, _LONGEST_CYCLE) + 1):
        matches[length] = match = np.mean(recent[length:] == recent[:-length])
        if match >= 0.9:
            # A few calls at start-up can keep the true length just under the limit.
            return next(n for n in matches if length % n == 0 and matches[n] >= match - 0.05)
    return None


def _rhythm(gaps: Integers) -> int:
    """After how many gaps a long one returns."""
    recent = gaps[-FEWEST_STEPS * _LONGEST_CYCLE :]
    if len(recent) < 2 * FEWEST_STEPS:
        return 1
    # Start-up or a checkpoint would outweigh all the steps.
    clipped = np.minimum(recent, np.sort(recent)[-FEWEST_STEPS])
    if clipped.max() < 2 * np.median(recent):
        return 1
    centred = clipped - clipped.mean()
    products = np.fft.irfft(np.abs(np.fft.rfft(centred, 2 * len(centred))) ** 2)
    by_lag = products[1 : len(recent) // FEWEST_STEPS + 1]
    if by_lag.max() <= _LEAST_CORRELATION * products[0]:
        return 1
    return int(np.argmax(by_lag >= 0.9 * by_lag.max())) + 1  # Its multiples do as well.
