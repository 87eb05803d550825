"""A torch.distributed group over the ranks of an MPI communicator, rebuilt after each failure."""

from __future__ import annotations

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist

from netcfg.engines.torch.engine import WITHOUT_WATCHDOG
from netcfg.engines.torch.store import serve_store
from netcfg.trial.ranks.exchange import gather_all

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

_TIMEOUT = timedelta(minutes=2)  # The last resort: a failure normally shows in milliseconds.
# A silent host closes no socket, so only this ends gloo's wait for it.
_GLOO_TIMEOUT_ACROSS_HOSTS = timedelta(seconds=15)
_POLL_S = 0.005


class TorchGroup:
    def __init__(self) -> None:
        self.backend = "gloo"
        self._gpu: int | None = None

    @property
    def device(self) -> torch.device:
        return torch.device("cpu" if self._gpu is None else f"cuda:{self._gpu}")

    def open(self, comm: Intracomm) -> None:
        """NCCL where every rank can have a GPU to itself, and otherwise gloo."""
        host = socket.gethostname()
        can_abort = hasattr(getattr(dist, "ProcessGroupNCCL", None), "abort")  # Not in old torch.
        gpus = torch.cuda.device_count() if can_abort else 0
        ranks = gather_all(comm, (host, gpus, self._gpu))
        self._gpu = choose_gpu(ranks, comm.rank)
        self.backend = "gloo" if self._gpu is None else "nccl"
        if self._gpu is not None:
            torch.cuda.set_device(self._gpu)
            os.environ.update(WITHOUT_WATCHDOG)
        one_host = all(other == host for other, _, _ in ranks)
        if one_host:
            os.environ["GLOO_SOCKET_IFNAME"] = "lo"
            os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        store = _fresh_store(comm, "127.0.0.1" if one_host else ranks[0][0], one_host)
        timeout = _TIMEOUT if one_host or self.backend == "nccl" else _GLOO_TIMEOUT_ACROSS_HOSTS
        dist.init_process_group(
            self.backend, store=store, rank=comm.rank, world_size=comm.size, timeout=timeout
        )

    def close(self) -> None:
        if not dist.is_initialized():
            # A failed start still advances the counter that prefixes torch's store keys, so that
            # ranks would disagree on it. Only destroying a group sets it back.
            dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        elif self.backend == "nccl":
            _abort_nccl()
        dist.destroy_process_group()

    @contextmanager
    def watching(self, comm: Intracomm) -> Iterator[None]:
        """Makes the block raise when a rank dies. It must not call MPI itself.

        Gloo sees its sockets close. NCCL's kernels would wait for ever, so a thread asks MPI.
        """
        if self.backend != "nccl":
            yield
            return
        done, errors = threading.Event(), []

        def watch() -> None:
            try:
                while not done.wait(_POLL_S):
                    comm.Iprobe()  # From any source, so any death or a revocation raises.
            except RuntimeError as error:
                errors.append(error)
                _abort_nccl()

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
        if errors:
            raise errors[0]  # An aborted collective returns as if it had worked.
        # Its kernel also passes garbage on, to ranks that may not have heard of the death yet.
        comm.Barrier()


def choose_gpu(ranks: list[tuple[str, int, int | None]], rank: int) -> int | None:
    """From each rank's host, count of GPUs and present GPU. A survivor keeps the one it has."""
    hosts = [host for host, _, _ in ranks]
    if any(hosts.count(host) > gpus for host, gpus, _ in ranks):
        return None
    host, gpus, own = ranks[rank]
    if own is not None:
        return own
    taken = {gpu for other, _, gpu in ranks if other == host}
    waiting_before = sum(other == host and gpu is None for other, _, gpu in ranks[:rank])
    return [gpu for gpu in range(gpus) if gpu not in taken][waiting_before]


def _abort_nccl() -> None:
    assert dist.group.WORLD is not None
    backend = dist.group.WORLD._get_backend(torch.device("cuda"))
    backend.abort()


def _fresh_store(comm: Intracomm, address: str, one_host: bool) -> dist.Store:
    """The old store holds dead ranks' addresses, and may have died with rank 0."""
    if comm.rank != 0:
        return dist.TCPStore(address, comm.bcast(None), timeout=_TIMEOUT)
    listener = socket.create_server((address if one_host else "", 0))
    port = listener.getsockname()[1]
    store = serve_store(listener, address, _TIMEOUT)
    comm.bcast(port)
    return store
