"""A user's job: it fits a number, prints its steps, and saves a checkpoint in the current folder.

It logs each step to `steps.log` too, from which tests know what was really done twice.
"""

import argparse
import json
import os
import time
from datetime import timedelta
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--backend", help="Without one, the ranks do not talk to each other.")
parser.add_argument("--steps", type=int, default=40)
parser.add_argument("--forget", choices=["weights", "everything"])
parser.add_argument("--printer", type=int, default=0)
parser.add_argument("--hold-at", type=int, help="The first run waits here, for an exact fault.")
parser.add_argument("--crash-at", type=int, help="Every later run fails here.")
options = parser.parse_args()
rank = int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["RANK"])
checkpoint = Path("checkpoint.json")


def connect():
    import torch
    import torch.distributed as dist

    # Without a prefix of its own, a restart reads the dead ranks' addresses.
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    store = dist.PrefixStore(f"checkpoint-{checkpoint.exists()}", store)
    size, timeout = int(os.environ["WORLD_SIZE"]), timedelta(minutes=5)
    dist.init_process_group(
        options.backend, store=store, rank=rank, world_size=size, timeout=timeout
    )
    device = f"cuda:{os.environ['LOCAL_RANK']}" if options.backend == "nccl" else "cpu"

    def mean(value):
        tensor = torch.tensor([value]).to(device)
        dist.all_reduce(tensor)
        return tensor.cpu().item() / size

    return mean


is_first_run = not checkpoint.exists()
done, weight = (0, 0.0) if is_first_run else json.loads(checkpoint.read_text())
mean_over_ranks = connect() if options.backend else float
if options.forget:
    done, weight = done * (options.forget == "weights"), 0.0
if done and rank == options.printer:
    print(f"Resuming from iteration {done}")
for step in range(done + 1, options.steps + 1):
    weight += 0.05 * mean_over_ranks(1 - weight)
    time.sleep(0.03)
    if rank == options.printer:
        with Path("steps.log").open("a") as log:
            print(step, file=log)
        print(f"iteration {step} loss {(1 - weight) ** 2:.6f}")
        if step % 10 == 0:
            checkpoint.with_suffix(".new").write_text(json.dumps([step, weight]))
            checkpoint.with_suffix(".new").replace(checkpoint)
    if not is_first_run and step == options.crash_at:
        raise MemoryError
    if is_first_run and step == options.hold_at:
        time.sleep(600)
if options.backend:
    time.sleep(0.3)  # Python's exit aborts if a thread of gloo is still freeing a tensor.
