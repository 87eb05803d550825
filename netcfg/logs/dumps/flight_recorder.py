"""PyTorch's Flight Recorder dumps, pickled or JSON, read as data and without torch."""

import functools
import io
import math
import pickle
import re
import resource
import threading
from array import array
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple, NoReturn

import msgspec

from netcfg.errors import NetcfgError
from netcfg.files import decode_text
from netcfg.logs.dumps.stacks import Frame

MAX_DUMP_BYTES = 256 * 1024**2
MAX_RANKS = 2**20

_KEY = r"(pg_config|pg_status|entries|comm_lib_version|nccl_comm_state)"
# A pasted dump may follow a fence, a prompt or HTTP's headers.
_JSON = re.compile(rf'[^{{]{{0,400}}\{{\s*("(nccl_)?version"\s*:\s*"[^"]*",\s*)*"{_KEY}"\s*:')
_JSON_PROOF = re.compile(r'"(pg_config|pg_status|comm_lib_version|nccl_comm_state|\w*seq_id)"')
_PEER = re.compile(r" \d+ ?(?:->|<-) ?(\d{1,7})$")
_OPERATIONS = {
    "all_reduce_barrier": "barrier",
    "allreduce_coalesced": "all_reduce",
    "_all_gather_base": "all_gather",
    "all_gather_base": "all_gather",
    "all_gather_single": "all_gather",
    "all_gather_into_tensor_coalesced": "all_gather",
    "_reduce_scatter_base": "reduce_scatter",
    "reduce_scatter_base": "reduce_scatter",
    "reduce_scatter_single": "reduce_scatter",
    "reduce_scatter_tensor_coalesced": "reduce_scatter",
    "_broadcast_oop": "broadcast",
    "_reduce_oop": "reduce",
}
_ELEMENT_BYTES = {"Double": 8, "Long": 8, "Float": 4, "Int": 4, "Half": 2, "BFloat16": 2}
_ELEMENT_BYTES |= {"Short": 2, "ComplexFloat": 8, "ComplexDouble": 16}
# A stack is kept for the unfinished calls and the rarest kinds: the ones that a fault is about.
_MOST_STACKS = 16
_FEWEST_SKIPS = 4
# A sound pickle takes about ten times its size in memory.
_MOST_GROWTH = 40
_SPARE_BYTES = 64 * 1024**2

_Shapes = tuple[tuple[int, ...], ...]


class _Entry(msgspec.Struct, gc=False):
    profiling_name: str
    record_id: int = 0
    time_created_ns: int = 0
    process_group: tuple[str, ...] = ()
    pg_id: int = 0  # Local to the rank.
    collective_seq_id: int | None = None
    seq_id: int = 0  # Before schema 2.0.
    op_id: int = 0  # Also counts sends and receives.
    input_sizes: _Shapes = ()
    output_sizes: _Shapes = ()
    input_dtypes: tuple[str, ...] = ()
    state: str = ""
    retired: bool = False
    time_discovered_completed_ns: int | None = None
    frames: Any = None


class _GroupConfig(msgspec.Struct):
    ranks: str | tuple[int, ...] = ()


class _Document(msgspec.Struct):
    entries: list[_Entry] = []
    pg_config: dict[str, _GroupConfig] = {}


class Kind(NamedTuple):
    """What the repeats of a call have in common."""

    backend: str
    group: str
    description: str
    local_id: int
    operation: str
    peer: int | None  # Of a send or receive, as a rank of the group.
    dtype: str
    input_elements: int
    output_elements: int
    output_rows: int  # Gloo's all_gather has one for each member.


class Collective(NamedTuple):
    operation: str
    input_bytes: int
    output_bytes: int
    dtype: str
    members: tuple[int, ...]  # Global ranks, or none where the dump does not say.


@dataclass
class Dump:
    """One rank's calls, oldest first, in columns: a large job has millions."""

    name: str
    kinds: list[Kind]
    kind_indexes: "array[int]"
    numbers: "array[int]"  # In the call's group. A send or receive repeats the last collective's.
    created_ns: "array[int]"
    completed_ns: "array[int]"  # When the watchdog noticed, or 0.
    unfinished: list[int]  # Indexes of calls.
    # Gloo marks a failed call as it marks a finished one.
    tells_success: bool
    last_succeeded: bool
    wrapped: bool  # Older calls have been overwritten.
    members: dict[str, tuple[int, ...]]  # By group name. Gloo's only name is "".
    stacks: dict[int, list[Frame]] = field(default_factory=dict)  # By index of call.
    omits_sends: bool = False  # Gloo's job made some all along, and gloo does not record them.

    def kind(self, index: int) -> Kind:
        return self.kinds[self.kind_indexes[index]]

    def workload(self) -> Counter[Collective]:
        """The calls that move data, with how often each was made."""
        counts: Counter[Collective] = Counter()
        for index, count in Counter(self.kind_indexes).items():
            kind = self.kinds[index]
            width = _ELEMENT_BYTES.get(kind.dtype, 1)
            members = self.members.get(kind.group, ())
            sizes = (kind.input_elements * width, kind.output_elements * width)
            if kind.operation not in ("barrier", "coalesced"):
                counts[Collective(kind.operation, *sizes, kind.dtype, members)] += count
        return counts


def is_dump(start: bytes) -> bool:
    if start.startswith(b"\x80"):
        return any(key in start for key in (b"pg_config", b"pg_status", b"profiling_name"))
    text = start.replace(b"\0", b"").decode("ascii", errors="ignore")
    return bool(_JSON.match(text) and _JSON_PROOF.search(text))


def read_dump(content: bytes, name: str) -> Dump:
    try:
        if content.startswith(b"\x80"):
            # Without a buffer to peek into, the unpickler reads one opcode at a time.
            stream = io.BufferedReader(io.BytesIO(content), len(content))
            with _memory_limit(_MOST_GROWTH * len(content) + _SPARE_BYTES):
                document = msgspec.convert(_DataUnpickler(stream).load(), _Document)
        else:
            text = decode_text(content, name)
            text = text[text.index("{") : text.rfind("}") + 1]
            document = msgspec.json.decode(text, type=_Document)
        return _columns(document, name)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise NetcfgError(
            f"{name} is not a whole Flight Recorder dump: {str(error) or 'it is damaged'}.",
            "Copy it again, in binary mode. The rank may have been killed while it wrote.",
        ) from error


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, and netcfg runs no such code")


@contextmanager
def _memory_limit(more_bytes: int) -> Iterator[None]:
    """One wrong byte can make the unpickler fill gigabytes. This makes that a MemoryError."""
    import psutil  # Logs are read without it.

    before = resource.getrlimit(resource.RLIMIT_AS)
    limit = psutil.Process().memory_info().vms + more_bytes
    # The limit is for the whole process, so it must not be set under another thread's work.
    if threading.active_count() == 1 and not 0 <= before[0] <= limit:
        _set_memory_limit(limit, before[1])
    try:
        yield
    finally:
        _set_memory_limit(*before)


def _set_memory_limit(soft: int, hard: int) -> None:
    with suppress(ValueError, OSError):  # A system that refuses it must still read sound dumps.
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))


def _columns(document: _Document, name: str) -> Dump:
    entries = document.entries
    identity = attrgetter(
        "profiling_name", "process_group", "pg_id", "input_dtypes", "input_sizes", "output_sizes"
    )
    indexes: dict[tuple[Any, ...], int] = {}
    kind_indexes = [indexes.setdefault(key, len(indexes)) for key in map(identity, entries)]
    dump = Dump(
        name,
        kinds=[_kind(*key) for key in indexes],
        kind_indexes=array("q", kind_indexes),
        numbers=array("q", [entry.collective_seq_id or entry.seq_id for entry in entries]),
        created_ns=array("q", [entry.time_created_ns for entry in entries]),
        completed_ns=array("q", [entry.time_discovered_completed_ns or 0 for entry in entries]),
        unfinished=[],
        tells_success=any(entry.state == "completed" for entry in entries),
        last_succeeded=any(entry.state == "completed" for entry in entries[-1:]),
        wrapped=any(entry.record_id for entry in entries[:1]),
        members={group: _ranks(config.ranks) for group, config in document.pg_config.items()},
    )
    dump.unfinished = _unfinished(dump, entries)
    dump.omits_sends = any(kind.backend == "gloo" for kind in dump.kinds[:1]) and _skips(entries)
    last_of_kind = {kind: index for index, kind in enumerate(kind_indexes)}
    rarest = [last_of_kind[kind] for kind, _ in Counter(kind_indexes).most_common()[::-1]]
    for index in dump.unfinished[:_MOST_STACKS] + rarest[:_MOST_STACKS]:
        if frames := entries[index].frames:
            dump.stacks[index] = [_shared(frame) for frame in msgspec.convert(frames, list[Frame])]
    return dump


def _skips(entries: list[_Entry]) -> bool:
    """Whether the count of operations runs ahead of the collectives' again and again."""
    leads = {(one.pg_id, max(one.op_id - (one.collective_seq_id or 0), 0)) for one in entries}
    return len(leads) - len({group for group, _ in leads}) >= _FEWEST_SKIPS


def _unfinished(dump: Dump, entries: list[_Entry]) -> list[int]:
    """The parts of a batch never change state: only the `coalesced` entry after them does."""
    candidates = [
        index
        for index, entry in enumerate(entries)
        if not entry.retired and entry.state != "completed"
    ]
    if not candidates or not dump.tells_success:
        return candidates
    unfinished = []
    batch_done: set[str] = set()
    collective_done: set[str] = set()  # NCCL runs a group's collectives in order.
    for index in range(len(entries) - 1, candidates[0] - 1, -1):
        kind, entry = dump.kind(index), entries[index]
        if entry.state == "completed" and kind.peer is None:
            (batch_done if kind.operation == "coalesced" else collective_done).add(kind.group)
        done = kind.group in batch_done or (kind.peer is None and kind.group in collective_done)
        if not (done or entry.retired or entry.state == "completed"):
            unfinished.append(index)
    return unfinished[::-1]


@functools.lru_cache(maxsize=2**16)
def _kind(
    profiling_name: str,
    group: tuple[str, ...],
    local_id: int,
    dtypes: tuple[str, ...],
    inputs: _Shapes,
    outputs: _Shapes,
) -> Kind:
    backend, _, call = profiling_name.rpartition(":")
    operation = call.partition(" ")[0]
    peer = _PEER.search(call)
    return Kind(
        backend,
        group=group[0] if group else str(local_id),
        description="".join(group[1:2]).replace("undefined", ""),
        local_id=local_id,
        operation=_OPERATIONS.get(operation, operation),
        peer=int(peer[1]) if peer else None,
        dtype="".join(dtypes[:1]),
        input_elements=sum(map(math.prod, inputs)),
        output_elements=sum(map(math.prod, outputs)),
        output_rows=outputs[0][0] if outputs and outputs[0] else 0,
    )


@functools.lru_cache(maxsize=256)
def _ranks(listed: str | tuple[int, ...]) -> tuple[int, ...]:
    """Cached, since every rank of a job lists all the others."""
    ranks = msgspec.json.decode(listed, type=tuple[int, ...]) if isinstance(listed, str) else listed
    if any(not 0 <= rank < MAX_RANKS for rank in ranks):
        raise ValueError(f"a group has a rank outside 0 to {MAX_RANKS}")
    return ranks


@functools.lru_cache(maxsize=4096)
def _shared(frame: Frame) -> Frame:
    """One copy of a frame for all the ranks that have it."""
    return frame
