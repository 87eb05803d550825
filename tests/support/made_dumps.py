"""Synthetic Flight Recorder dumps of a simulated job, in NCCL's form or in gloo's."""

import json
import pickle
import random

import pytest

from netcfg.diagnose.diagnosis import diagnose_files

_START_NS = 1_750_000_000 * 10**9
_TRANSFER_S = 0.0005
_FRAMES = [
    {"name": "all_reduce", "filename": "/env/site-packages/torch/distributed_c10d.py", "line": 9},
    {"name": "step", "filename": "/job/train.py", "line": 40},
]

backends = pytest.mark.parametrize("backend", ["nccl", "gloo"])


def problems(*paths):
    findings = diagnose_files(list(map(str, paths))).findings
    return [(found.id, *found.ranks) for found in findings if found.severity != "info"]


class MadeJob:
    """Groups are tuples of ranks. `tensor` has the neighbours, and `data` every `width`-th."""

    def __init__(self, size, width=2, backend="nccl", seed=0):
        self.backend = backend
        self.unrecorded_sends = 0  # Before each collective, as on gloo.
        self.world = tuple(range(size))
        self.tensor = [self.world[first : first + width] for first in range(0, size, width)]
        self.data = [self.world[first::width] for first in range(width)]
        self.groups = list(dict.fromkeys([self.world, *self.tensor, *self.data]))
        self._names = {group: str(number) for number, group in enumerate(self.groups)}
        self._calls = [[] for _ in self.world]
        self._numbers = [{} for _ in self.world]
        self._now = [0.0] * size
        self._random = random.Random(seed)

    def work(self, seconds, late=None):
        for rank in self.world:
            self._now[rank] += seconds * self._random.uniform(0.98, 1.02) + (late or {}).get(
                rank, 0
            )

    def call(self, group, queued=False, **details):
        """Every member makes the call. After a `queued` one they do not wait for it."""
        done = max(self._now[rank] for rank in group) + _TRANSFER_S
        self.enter(group, group, done=done, **details)
        for rank in () if queued else group:
            self._now[rank] = done + self._random.uniform(0, _TRANSFER_S / 5)

    def enter(
        self, ranks, group, name="all_reduce", size=256, dtype="Float", done=None, failed=False
    ):
        """These ranks make a call, which stays open unless it is `done` or has `failed`."""
        group_name = self._names[group]
        for rank in ranks:
            numbers = self._numbers[rank]
            numbers[group_name] = numbers.get(group_name, 0) + (" " not in name)
            call = (
                group_name,
                numbers[group_name],
                name,
                size,
                dtype,
                self._now[rank],
                done,
                failed,
            )
            self._calls[rank].append(call)
            self._now[rank] += 1e-5

    def steps(self, count, seconds=0.1, late=None, flat=False):
        for _ in range(count):
            self.work(seconds, late)
            for group in [self.world] if flat else [*self.tensor, *self.data, self.world]:
                self.call(group)
        return self

    def write(self, folder, without=(), ahead_s=None, buffer=2000, as_json=False, upto=None):
        """`ahead_s` has the clocks that are ahead, and `upto` the dumps that were taken earlier."""
        folder.mkdir(parents=True, exist_ok=True)
        for rank in set(self.world) - set(without):
            own = {self._names[group]: group for group in self.groups if rank in group}
            local_ids = {name: place for place, name in enumerate(own)}
            start_ns = _START_NS + int((ahead_s or {}).get(rank, 0) * 1e9)
            calls = list(enumerate(self._calls[rank]))[: (upto or {}).get(rank)][-buffer:]
            entries = [self._entry(*call, local_ids, start_ns, as_json) for call in calls]
            listed = own if self.backend == "nccl" else {"": ()}
            config = {
                name: {"name": name, "desc": _description(name), "ranks": str(list(group))}
                for name, group in listed.items()
            }
            dump = {"version": "2.10", "pg_config": config, "pg_status": {}, "entries": entries}
            content = (
                json.dumps(dump, sort_keys=True).encode() if as_json else pickle.dumps(dump, 2)
            )
            (folder / f"trace_{rank}").write_bytes(content)
        return folder

    def _entry(self, record_id, call, local_ids, start_ns, as_json):
        group, number, name, size, dtype, created, done, failed = call
        completed = done is not None and self.backend == "nccl"
        # The watchdog looks ten times a second.
        noticed_ns = completed and start_ns + int((done + self._random.uniform(0, 0.1)) * 1e9)
        return ({} if as_json else {"frames": list(_FRAMES)}) | {
            "record_id": record_id,
            "pg_id": local_ids[group],
            "process_group": (group, _description(group)),
            "thread_name": "python",
            "thread_id": "140000000000000",
            "collective_seq_id": number,
            "p2p_seq_id": 0,
            "op_id": number * (1 + self.unrecorded_sends),
            "profiling_name": f"{self.backend}:{name}",
            "time_created_ns": start_ns + int(created * 1e9),
            "input_sizes": [[size]],
            "input_dtypes": [dtype],
            "output_sizes": [[size]],
            "output_dtypes": [dtype],
            "state": "completed" if completed else "scheduled",
            "time_discovered_started_ns": 0 if as_json else None,
            "time_discovered_completed_ns": noticed_ns or (0 if as_json else None),
            "retired": done is not None or failed,
            "timeout_ms": 600000,
            "is_p2p": " " in name,
        }


def _description(name):
    return {"0": "default_pg", "": ""}.get(name, "undefined")
