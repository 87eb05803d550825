"""`netcfg tune` on real gloo workers and real time, with delays planted in 2 of 5 variables."""

import argparse
import itertools
import json
import sys
import tempfile
from pathlib import Path

from bench.pairs import wall_time
from tests.support import clean_environment
from tests.support.planted import (
    BEST_KNOBS,
    KNOB_FACTOR,
    KNOB_FLAGS,
    KNOBS_AT_ZERO,
    after_each_all_reduce,
)


def run_once(folder, budget_s):
    delays = after_each_all_reduce(folder, f"time.sleep(0.03 * {KNOB_FACTOR})")
    command = [
        *(sys.executable, "-m", "netcfg", "tune", "--backend", "gloo", *KNOB_FLAGS),
        *("--sizes", "4K", "--iters", "5", "--warmup", "1", "--budget", str(budget_s)),
        *("--out", folder / "result.json", "--plot", folder / "tune.png"),
    ]
    took_s = wall_time(command, env=clean_environment(delays | KNOBS_AT_ZERO))
    best = json.loads((folder / "result.json").read_text())["verdict"]["best"]
    answer = "exactly the planted changes" if best == BEST_KNOBS else best
    print(f"{took_s / budget_s:.2f} of a budget of {budget_s} s: {answer}", flush=True)
    return best == BEST_KNOBS, took_s / budget_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budgets", type=int, nargs="+", default=[20, 30, 60], metavar="SECONDS")
    parser.add_argument("--runs", type=int, default=10, help="With each budget.")
    parser.add_argument("--keep", type=Path, help="A folder for each run's result.")
    given, outcomes = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for run, budget_s in itertools.product(range(given.runs), given.budgets):
            folder = (given.keep or Path(scratch)) / f"{budget_s}s-{run}"
            folder.mkdir(parents=True)
            outcomes.append(run_once(folder, budget_s))
    exact, shares = zip(*outcomes, strict=True)
    print(f"{sum(exact)} of {len(exact)} were exact, within {max(shares):.2f} of the budget")


if __name__ == "__main__":
    main()
