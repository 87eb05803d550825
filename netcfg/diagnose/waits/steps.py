"""How many calls make a training step. A dump does not mark where one ends."""

import numpy as np

from netcfg.diagnose.waits.groups import Integers, column
from netcfg.logs.dumps.flight_recorder import Dump

FEWEST_STEPS = 4
_LONGEST_CYCLE = 512
_LEAST_CORRELATION = 0.6


def steps_in(dump: Dump) -> int:
    return max(len(dump.numbers) - 1, 0) // step_lengths(dump)[-1]


def step_lengths(dump: Dump) -> list[int]:
    """By the kinds of calls, and also by their times where that is longer.

    DDP's buckets can be all alike. Then only the pause before the first one shows the step.
    """
    by_kind = cycle_length(column(dump.kind_indexes)) or 1
    by_time = by_kind * _rhythm(np.diff(column(dump.created_ns)[::by_kind]))
    return sorted({by_kind, by_time})


def cycle_length(values: Integers) -> int | None:
    """After how many calls the latest ones repeat."""
    recent = values[-FEWEST_STEPS * _LONGEST_CYCLE :]
    for length in range(1, min(len(recent) // 2, _LONGEST_CYCLE) + 1):
        if np.mean(recent[length:] == recent[:-length]) >= 0.9:
            return length
    return None


def _rhythm(gaps: Integers) -> int:
    """After how many gaps their lengths repeat."""
    recent = gaps[-FEWEST_STEPS * _LONGEST_CYCLE :]
    if len(recent) < 2 * FEWEST_STEPS:
        return 1
    # Start-up or a checkpoint would outweigh all the steps.
    clipped = np.minimum(recent, np.sort(recent)[-FEWEST_STEPS])
    centred = clipped - clipped.mean()
    products = np.fft.irfft(np.abs(np.fft.rfft(centred, 2 * len(centred))) ** 2)
    by_lag = products[1 : len(recent) // FEWEST_STEPS + 1]
    if by_lag.max() <= _LEAST_CORRELATION * products[0]:
        return 1
    return int(np.argmax(by_lag >= 0.9 * by_lag.max())) + 1  # Its multiples do as well.
