"""Turns a frozen rank into a dead one, and reports the rank's start and end.

This watchdog is the rank's parent: it is on the right host, and the only process that it can
signal is its child.
"""

import os
import select
import signal
import socket
import threading
import time
from typing import NoReturn

import psutil

from netcfg.process import describe_exit, die_with_parent
from netcfg.trial.ranks.plan import EventKind, TrialPlan, send_event
from netcfg.units import format_duration

DISMISSED = 99  # The exit code of a replacement that never joined the job, and so is no loss.

_BEATS_PER_TIMEOUT = 20
_ALIVE_EVERY_S = 0.5
_BEAT, _ARM, _DISARM = b".", b"+", b"-"


class Heartbeat:
    """The rank's side. While it is not armed, only a rank that a signal has stopped is frozen.

    Start-up and rebuilds are left out, since CUDA can hold the GIL for seconds without using the
    CPU there.
    """

    def __init__(self, pipe: int, interval_s: float) -> None:
        self._pipe, self._interval_s = pipe, interval_s
        threading.Thread(target=self._beat, daemon=True).start()

    def arm(self) -> None:
        os.write(self._pipe, _ARM)

    def disarm(self) -> None:
        os.write(self._pipe, _DISARM)

    def _beat(self) -> None:
        while os.write(self._pipe, _BEAT):
            time.sleep(self._interval_s)


def fork_under_watchdog(plan: TrialPlan) -> Heartbeat:
    """Returns only in the child."""
    launcher, watchdog = os.getppid(), os.getpid()
    _report(plan, "started")
    beats, heart = os.pipe()
    child = os.fork()
    if child:
        os.close(heart)
        frozen = _watch(psutil.Process(child), plan, beats, launcher)
        _end_with(child, plan, launcher, frozen)
    os.close(beats)
    die_with_parent(watchdog)
    return Heartbeat(heart, plan.watchdog_s / _BEATS_PER_TIMEOUT)


def _report(plan: TrialPlan, kind: EventKind, detail: str = "") -> None:
    rank = plan.replaces
    if rank is None:
        rank = int(os.environ.get("PMIX_RANK") or os.environ.get("PMI_RANK") or 0)
    send_event(kind, rank, plan.generation, host=socket.gethostname(), detail=detail)


def _watch(rank: psutil.Process, plan: TrialPlan, beats: int, launcher: int) -> bool:
    """Waits for the rank's end, and says whether it had to be killed for being frozen.

    A rank that is silent but uses the CPU, or waits for one, is only slow.
    """
    interval_s = min(plan.watchdog_s / _BEATS_PER_TIMEOUT, _ALIVE_EVERY_S)
    armed, still_s, cpu_times, reported = False, 0.0, None, time.monotonic()
    while os.getppid() == launcher and still_s < plan.watchdog_s:
        if plan.across_hosts and time.monotonic() - reported > _ALIVE_EVERY_S:
            _report(plan, "alive")
            reported = time.monotonic()
        if select.select([beats], [], [], interval_s)[0]:
            if not (received := os.read(beats, 4096)):
                return False
            if orders := received.replace(_BEAT, b""):
                armed = orders.endswith(_ARM)
            still_s = 0
            continue
        before, cpu_times, status = cpu_times, rank.cpu_times(), rank.status()
        idle = cpu_times == before and status != psutil.STATUS_RUNNING
        still = status == psutil.STATUS_STOPPED or (armed and idle)
        still_s = still_s + interval_s if still else 0
    rank.kill()
    return still_s >= plan.watchdog_s


def _end_with(child: int, plan: TrialPlan, launcher: int, frozen: bool) -> NoReturn:
    """The launcher watches this process, so it has to end in the way that the rank did."""
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code == DISMISSED:
        # The end of a spawned job makes PRRTE 3.0 answer that spawn again. Another host's daemon
        # takes this for the answer to its next spawn, which then hangs.
        while plan.across_hosts and os.getppid() == launcher:
            time.sleep(_ALIVE_EVERY_S)
        os._exit(0)
    how = describe_exit(code)
    if frozen:
        limit = format_duration(plan.watchdog_s)
        how = f"was killed by netcfg's watchdog after {limit} without a heartbeat or CPU use"
    _report(plan, "ended", how)
    if code < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    os._exit(code)
