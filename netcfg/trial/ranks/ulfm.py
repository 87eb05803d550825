"""A rank that outlives its peers: revoke, agree, shrink, rebuild, and go on."""

import os
import shutil
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from mpi4py import MPI

from netcfg.engines.mpi.shared_memory import unlink_segments
from netcfg.results.trial import Chunk
from netcfg.trial.ranks import checkpoints
from netcfg.trial.ranks.exchange import gather_all
from netcfg.trial.ranks.peers import PeerWatch
from netcfg.trial.ranks.plan import EventKind, Fault, TrialPlan, inject, send_event
from netcfg.trial.ranks.watchdog import DISMISSED, Heartbeat
from netcfg.trial.workloads import Progress, Workload

# Recoveries beyond those that the faults can need. An error that outlasts them is not a death.
_SPARE_RECOVERIES = 2
_FINALIZE_S = 20
_POLL_S = 0.01


class _Rank:
    def __init__(self, plan: TrialPlan, workload: Workload, heartbeat: Heartbeat) -> None:
        self.plan, self.workload, self.heartbeat = plan, workload, heartbeat
        self.generation = plan.generation
        self.progress = Progress(0, workload.initial_state())
        self.host = MPI.Get_processor_name()
        self.hosts: dict[int, str] = {}  # By rank, as of the last rebuild.
        self.folder = Path(plan.scratch, self.host)  # Hosts may share a temporary folder.
        self.writes_checkpoints = False
        self.peers = PeerWatch(self.host, plan.across_hosts)
        if plan.replaces is None:
            self.identity, self.comm = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.Dup()
            unlink_segments(self.comm)
        else:
            self.identity = plan.replaces
            self._join()
        self.faults = [fault for fault in plan.faults if fault.hits(self.identity)]
        if plan.replaces is not None:  # A replacement fails only with its host.
            self.faults = [fault for fault in self.faults if isinstance(fault.target, str)]
        self.began = plan.began
        self.timers: list[threading.Timer] = []

    def run(self) -> None:
        # The loss of a host may be noticed one rank at a time.
        deaths = self.plan.nproc if self.plan.across_hosts else len(self.plan.faults)
        while not self._everyone_finished(self._attempt()):
            if self.generation >= deaths + _SPARE_RECOVERIES:
                self._send("gave_up")
                return
            self.comm = MPI.Intracomm(self.comm.Shrink())
            self.generation += 1
            self._send("shrunk")
        with suppress(MPI.Exception):  # To a rank that is still agreeing, an exit is a death.
            self.comm.Barrier()
        self._send("verifying")
        if self.writes_checkpoints:
            self._remove_checkpoints()
        self._send("finished", verification=self.workload.verify(self.progress.state))

    def _attempt(self) -> bool:
        """Works until the last step is done or an error shows."""
        try:
            self._rebuild()
            if self.progress.steps_done < self.plan.steps:
                self.workload.run(self.progress, self.comm, self._before_step, self._after_step)
        except RuntimeError as error:  # MPI's errors and torch's alike.
            self._send("detected", detail=str(error)[:200])
            return False
        return True

    def _everyone_finished(self, finished: bool) -> bool:
        """Runs outside the `except` block, whose traceback would keep torch's sockets open."""
        self.heartbeat.disarm()
        if not finished:
            self.comm.Revoke()
            self.workload.leave()
        try:
            agreed = bool(self.comm.Agree(finished))
        except MPI.Exception:  # Raised on every survivor or on none.
            agreed = False
        if finished:
            self.workload.leave()
        return agreed

    def _rebuild(self) -> None:
        # A new replacement has just been through this, from the other side.
        if self.generation > self.plan.generation:
            if due := [fault for fault in self.plan.faults if fault.in_recovery]:
                # Open MPI 5.0 can crash a rank that hears of a death while it is still shrinking.
                self._inject_together(due)
            if self.plan.recover == "respawn":
                self._respawn()
            if self.plan.recover == "checkpoint":
                saved = checkpoints.load_newest(self.folder)
                self.progress = saved or Progress(0, self.workload.initial_state())
        peers = dict(gather_all(self.comm, (self.identity, self.peers.own)))
        self.peers.watch(peers.values())
        self.hosts = {rank: peer.host for rank, peer in peers.items()}
        first_on_host = list(self.hosts.values()).index(self.host) == self.comm.rank
        self.writes_checkpoints = self.plan.recover == "checkpoint" and first_on_host
        self._copy_newest_state()
        transport = self.workload.join(self.comm)
        size = self.workload.chunk_size(self.comm.rank, self.comm.size)
        chunk = Chunk(rank=self.identity, index=self.comm.rank, size=size, unit=self.workload.unit)
        self._send("rebuilt", detail=transport, ranks=self.comm.size, chunk=chunk)
        if not self.timers:
            self._start_timers()

    def _start_timers(self) -> None:
        self.began = self.began or time.time()
        for fault in self.faults:
            if fault.after_s:
                delay_s = self.began + fault.after_s - time.time()
                self.timers.append(threading.Timer(delay_s, self._inject, [[fault]]))
                self.timers[-1].start()

    def _copy_newest_state(self) -> None:
        """A failure can stop some ranks a step behind the others, and a replacement has nothing."""
        counts = gather_all(self.comm, self.progress.steps_done)
        if min(counts) < max(counts):
            furthest = counts.index(max(counts))
            own = self.progress.state
            state = own if self.comm.rank == furthest else np.empty_like(own)
            self.comm.Bcast(state, root=furthest)
            self.comm.Barrier()  # As in gather_all.
            self.progress = Progress(max(counts), state)

    def _respawn(self) -> None:
        # Get_failed() is often still empty here, so the dead are those missing after the shrink.
        alive = dict(gather_all(self.comm, (self.identity, self.host)))
        dead = sorted(set(range(self.plan.nproc)) - set(alive))
        if not dead:
            return
        hosts = self._hosts_for(dead, alive)
        parents = {list(alive.values()).index(host) for host in hosts}  # Each one's first rank.
        bridge = None
        if self.comm.rank in parents:
            here = [rank for rank, host in zip(dead, hosts, strict=True) if host == self.host]
            bridge = self._spawn(here)
        try:
            self._sleep_until_ready(parents)
            self._admit(self.comm, bridge)
        except MPI.Exception:  # The next recovery spawns anew.
            if bridge:
                bridge.Revoke()
            raise

    def _sleep_until_ready(self, parents: set[int]) -> None:
        """A wait inside MPI spins, on cores that the replacements need for their imports."""
        if self.comm.rank in parents:
            for rank in set(range(self.comm.size)) - {self.comm.rank}:
                self.comm.send(None, rank)
        for parent in parents - {self.comm.rank}:
            while not self.comm.Iprobe(parent):
                time.sleep(_POLL_S)
            self.comm.recv(source=parent)

    def _spawn(self, ranks: list[int]) -> MPI.Intracomm:
        """This rank and its children. A spawn that spans hosts can crash Open MPI 5.0's daemons."""
        place = MPI.Info.Create({"host": self.host} if self.plan.across_hosts else {})
        plan = msgspec.structs.replace(
            self.plan, spawned_for=ranks, generation=self.generation, began=self.began
        )
        arguments = [*sys.orig_argv[1:-1], msgspec.json.encode(plan).decode()]
        # After a Spawn_multiple, a daemon can fail to start any smaller one.
        return MPI.COMM_SELF.Spawn(sys.executable, arguments, len(ranks), place).Merge(high=False)

    def _hosts_for(self, dead: list[int], alive: dict[int, str]) -> list[str]:
        """Each one's old host, unless that has lost every rank that it began with.

        It may be gone for good. If not, its daemon has forgotten the first launch, and a new
        process there would wait for ever for the addresses of that launch's ranks.
        """
        originals = gather_all(self.comm, self.host if self.plan.replaces is None else "")
        usable = sorted(set(filter(None, originals)) or set(alive.values()))
        return [
            self.hosts[rank] if self.hosts.get(rank) in usable else usable[turn % len(usable)]
            for turn, rank in enumerate(dead)
        ]

    def _join(self) -> None:
        """A replacement's side of `_respawn`."""
        try:
            bridge = MPI.Comm.Get_parent().Merge(high=True)
            self._admit(MPI.COMM_WORLD.Create_intercomm(0, bridge, 0).Merge(high=True), None)
        except MPI.Exception:
            MPI.COMM_WORLD.Revoke()
            os._exit(DISMISSED)

    def _admit(self, comm: MPI.Intracomm, bridge: MPI.Intracomm | None) -> None:
        """Takes in each host's replacements in turn. Then every process has its first rank."""
        while any(waiting := gather_all(comm, bridge is not None)):
            parent = waiting.index(True)
            joint = comm.Create_intercomm(parent, bridge or comm, 1)
            if comm.rank == parent:
                bridge = None
            comm = joint.Merge(high=False)
        self.comm = MPI.Intracomm(comm.Split(0, self.identity))

    def _before_step(self, index: int) -> None:
        due = [fault for fault in self.plan.faults if fault.step == index]
        several = len(due) > 1 or any(isinstance(fault.target, str) for fault in due)
        # Ranks normally drift apart, as in a real job. They line up where the order matters.
        if index == 0 or several or any(fault.kind == "tear" for fault in due):
            self._inject_together(due)
        else:
            self._inject(due)
        if index == self.plan.steps - 1:  # The job must not end before a timed fault.
            for timer in self.timers:
                timer.join()

    def _after_step(self, progress: Progress) -> None:
        self.progress = progress
        self._send("step")
        self.heartbeat.arm()
        if self.writes_checkpoints and progress.steps_done % self.plan.checkpoint_every == 0:
            checkpoints.save(self.folder, progress)

    def _inject_together(self, faults: list[Fault]) -> None:
        try:
            self.comm.Barrier()
        finally:
            self._inject(faults)

    def _inject(self, faults: list[Fault]) -> None:
        """Those of them that are this rank's."""
        for fault in faults:
            if fault not in self.faults:
                continue
            if isinstance(fault.target, str):
                self._remove_checkpoints()  # They go with their host.
            elif fault.kind == "tear":
                checkpoints.tear_newest(self.folder)
            self._send("fault", detail=str(fault))
            inject(fault)

    def _remove_checkpoints(self) -> None:
        """Nobody else can, on another host."""
        shutil.rmtree(self.folder, ignore_errors=True)
        with suppress(OSError):
            self.folder.parent.rmdir()

    def _send(self, kind: EventKind, **facts: Any) -> None:
        facts |= {"host": self.host, "steps_done": self.progress.steps_done}
        send_event(kind, self.identity, self.generation, **facts)


def run_rank(plan: TrialPlan, workload: Workload, heartbeat: Heartbeat) -> None:
    try:
        rank = _Rank(plan, workload, heartbeat)
        rank.run()
    except Exception:  # A normal exit would wait in MPI_Finalize, while the others wait for it.
        traceback.print_exc()
        os._exit(1)
    rank.peers.stop()
    # After a spawn, MPI_Finalize sends to every former peer, and can crash on a dead one.
    if plan.recover != "respawn":
        signal.alarm(_FINALIZE_S)  # After a failure, it can also wait for the dead.
        MPI.Finalize()
    os._exit(0)
