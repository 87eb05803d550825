"""Progress on stderr: a bar on a terminal, and plain lines anywhere else."""

import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from netcfg.cli.output import note
from netcfg.cluster.session import Progress
from netcfg.render.text import printable
from netcfg.units import format_rough_duration

# PAI restarts a job that prints nothing for 30 minutes.
_HEARTBEAT_S = 60


def progress() -> AbstractContextManager[Progress]:
    return _bar() if sys.stderr.isatty() else _lines()


class _Pace:
    """Estimates the time left from the steps of this run, which may have resumed another."""

    def __init__(self) -> None:
        self._first = (sys.maxsize, 0.0)  # A count of steps done, and when it was reported.

    def time_left(self, done: int, total: int, most_s: float) -> str:
        first_done, first_time = self._first
        if done <= first_done:  # The first report, or the first of a new stage.
            self._first = (done, time.monotonic())
            return ""
        step_s = (time.monotonic() - first_time) / (done - first_done)
        return f"{format_rough_duration(min(step_s * (total - done), most_s))} left"


@contextmanager
def _bar() -> Iterator[Progress]:
    from rich import progress as bars
    from rich.console import Console
    from rich.table import Column

    label = Column(no_wrap=True, overflow="ellipsis", width=36)
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False, table_column=label),
        bars.BarColumn(bar_width=20),
        bars.MofNCompleteColumn(),
        bars.TextColumn("{task.fields[left]}"),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=2,  # Drawing takes CPU from what is being measured.
    ) as bar:
        task = bar.add_task("starting", total=None, left="")
        pace = _Pace()
        yield lambda step, done, total, most_left_s=math.inf: bar.update(
            task,
            description=printable(step),
            completed=done,
            total=total,
            left=pace.time_left(done, total, most_left_s),
        )


@contextmanager
def _lines() -> Iterator[Progress]:
    current = "starting"
    finished = threading.Event()
    pace = _Pace()

    def report(step: str, done: int, total: int, most_left_s: float = math.inf) -> None:
        nonlocal current
        current = printable(f"[{done + 1}/{total}] {step}")
        left = pace.time_left(done, total, most_left_s)
        note(f"{current} ({left})" if left else current)

    def beat() -> None:
        last = None
        while not finished.wait(_HEARTBEAT_S):
            if current == last:
                note(f"{current}: still running")
            last = current

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield report
    finally:
        finished.set()
