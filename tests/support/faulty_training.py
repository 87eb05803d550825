"""A training loop with tensor and data parallel groups, in which one rank can misbehave.

Run it under any launcher: faulty_training.py [--fault F --rank R --step N] ...
"""

import argparse
import ctypes
import os
import random
import signal
import sys
import threading
import time
from datetime import timedelta

import torch
import torch.distributed as dist


def options(words):
    parser = argparse.ArgumentParser()
    parser.add_argument("--backend", default="gloo")
    parser.add_argument("--fault", default="none")
    parser.add_argument("--rank", type=int, default=-1)
    parser.add_argument("--step", type=int, default=5)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--step-s", type=float, default=0.02)
    parser.add_argument("--late", type=float, default=0.5, help="For `slow`: a share of the step.")
    parser.add_argument("--pause-until", default="", help="A file, which ends the pause.")
    parser.add_argument("--timeout-s", type=float, default=600)
    parser.add_argument("--layout", default="tp-dp", choices=["tp-dp", "flat", "uneven", "ddp"])
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args(words)


def load_batch(until):
    while not os.access(until, os.F_OK):
        time.sleep(0.1 if until else 3600)  # Some tests need a stack that never changes.


def misbehave(fault, given, data, group):
    """Whether the rank has made its own version of the step's first collective."""
    if fault in ("chain", "absent"):
        load_batch(given.pause_until)
    elif fault in ("dead", "frozen"):
        os.kill(os.getpid(), signal.SIGKILL if fault == "dead" else signal.SIGSTOP)
    elif fault == "gil":
        ctypes.PyDLL(None).sleep(3600)
    elif fault == "raise":
        raise ValueError("a bad sample")
    elif fault == "exit":
        sys.exit(0)
    elif fault == "receive":
        dist.recv(data, dist.get_rank() ^ 1)
    elif fault == "operation":
        dist.broadcast(data, dist.get_rank(), group=group)
    elif fault == "size":
        dist.all_reduce(torch.zeros(len(data) * 2, device=data.device), group=group)
    elif fault == "dtype":
        dist.all_reduce(data.int(), group=group)
    return fault in ("operation", "size", "dtype")


def own_group(groups, timeout):
    made = [dist.new_group(list(members), timeout) for members in groups]
    return next(one for one, ranks in zip(made, groups, strict=True) if dist.get_rank() in ranks)


def train(given):
    device = "cuda:0" if given.backend == "nccl" else "cpu"
    timeout = timedelta(seconds=given.timeout_s)
    dist.init_process_group(given.backend, timeout=timeout)
    rank, size = dist.get_rank(), dist.get_world_size()
    groups = [None]
    if given.layout in ("tp-dp", "uneven"):
        tensor = own_group([range(first, first + 2) for first in range(0, size, 2)], timeout)
        groups = [tensor, own_group([range(first, size, 2) for first in (0, 1)], timeout), None]
    if given.layout == "uneven" and rank < 2:
        groups[:1] *= 3
    if given.layout == "ddp":
        layers = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(4)))
        model = torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=0.01)
        groups = []
    data = torch.zeros(256, device=device)
    jitter = random.Random(given.seed * 1000 + rank)
    started = time.perf_counter()
    for step in range(given.steps):
        late = given.late if given.fault == "slow" and rank == given.rank else 0
        time.sleep(given.step_s * (jitter.uniform(0.97, 1.03) + late))
        fault = given.fault if (rank, step) == (given.rank, given.step) else "none"
        order = groups[::-1] if fault == "deadlock" else groups
        for place, group in enumerate(order):
            # `absent` stays away from the whole job's call, and the others from a smaller group's.
            due = place == (len(order) - 1 if fault == "absent" else 0)
            if not (due and misbehave(fault, given, data, group)):
                dist.all_reduce(data, group=group)
        if given.layout == "ddp":
            misbehave(fault, given, data, None)
            model(torch.ones(2, 64)).sum().backward()
        if device != "cpu":
            torch.cuda.synchronize()
        if step == 1 and rank == 0:
            print("training", flush=True)
    if rank == 0:
        print(f"trained in {time.perf_counter() - started:.6f} s", flush=True)
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join()  # As some jobs do, to finish their uploads.
    dist.destroy_process_group()
    time.sleep(0.3)  # Python's exit aborts if a thread of gloo is still freeing a tensor.


if __name__ == "__main__":
    train(options(sys.argv[1:]))
