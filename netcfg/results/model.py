"""The result file. Launches keep the raw samples; everything else can be derived from them."""

from typing import Annotated, Literal

import msgspec

from netcfg.findings import Finding
from netcfg.host.snapshot import Host
from netcfg.results.scan import Scan
from netcfg.results.trial import TrialRun
from netcfg.version import __version__

SCHEMA_VERSION = 1
OK = "ok"
NOT_RUN = "not run"

Settings = dict[str, str]
Grade = Literal["normal", "fair", "low", "above", "unknown"]
# By port, then by counter: how far each one rose.
CounterChanges = dict[str, dict[str, int]]


class Sample(msgspec.Struct):
    """One size in one launch: the slowest rank's time for each iteration (but see `thinned`)."""

    bytes: int
    times_us: list[float]
    wrong: int

    @property
    def time_us(self) -> float:
        return sum(self.times_us) / len(self.times_us)


# killed: from outside, as by a scheduler or the out-of-memory killer. lost: its fork server ended.
# frozen: stopped by a signal, or stuck in the kernel. stopped: by netcfg, after another failed.
FailureKind = Literal["killed", "lost", "frozen", "crashed", "error", "wrong", "hung", "stopped"]
_FAILURE_PREFIXES = {
    "lost": "was lost: ",
    "error": "failed: ",
    "hung": "hung: ",
    "frozen": "hung: ",
}


class Failure(msgspec.Struct, frozen=True):
    """Why a rank, or a launch, gave no good result."""

    kind: FailureKind
    detail: str
    # Of a launch: those at fault, where they can be told from those that only waited.
    ranks: tuple[int, ...] = ()
    hosts: tuple[str, ...] = ()

    def __str__(self) -> str:
        return _FAILURE_PREFIXES.get(self.kind, "") + self.detail


class Launch(msgspec.Struct, kw_only=True):
    """One start of fresh workers: the unit of repetition."""

    repeat: int = 0  # In a search: the number of the launch, over all points.
    duration_s: float = 0  # Start-up included.
    status: str = OK  # Or `failure` in words, with its rank.
    failure: Failure | None = None
    samples: list[Sample] = []
    transport: str | None = None
    nccl_version: str | None = None
    # For each variable of the point that some rank was seen to read: did every node take its value?
    applied: dict[str, bool] = {}
    counters: CounterChanges = {}
    log_tail: list[str] = []
    findings: list[Finding] = []


class SizeResult(msgspec.Struct, kw_only=True):
    bytes: int
    time_us: float
    algbw_gbs: float
    busbw_gbs: float
    wrong: int | None
    # The 95% interval over launches, where there are two or more.
    busbw_low_gbs: float | None = None
    busbw_high_gbs: float | None = None
    # Over single iterations.
    p50_us: float | None = None
    p95_us: float | None = None
    p99_us: float | None = None
    op: str | None = None  # Only where the result has several.


class Point(msgspec.Struct, kw_only=True):
    settings: Settings
    status: str = OK
    sizes: list[SizeResult] = []
    transport: str | None = None
    counters: CounterChanges = {}
    recovery: TrialRun | None = None
    launches: list[Launch] = []


class Comparison(msgspec.Struct):
    """Bandwidth relative to the baseline, with its interval: 1.2 is 20% more."""

    settings: Settings
    ratio: float
    low: float | None = None
    high: float | None = None


class Verdict(msgspec.Struct, kw_only=True):
    best: Settings | None = None
    reason: str = ""
    comparisons: list[Comparison] = []
    confirmed: Comparison | None = None
    # The sizes that the comparisons are of. Empty: all of them.
    sizes: list[int] = []


class Confirmation(msgspec.Struct):
    """Fresh launches that compare the likely winner with the baseline a second time."""

    candidate: Point
    baseline: Point


class Fit(msgspec.Struct):
    """time = latency + size / bandwidth. A term that the sizes do not show is None."""

    latency_us: float | None = None
    busbw_gbs: float | None = None


class Assessment(msgspec.Struct, kw_only=True):
    """The highest bus bandwidth of any point, graded against what the links allow."""

    settings: Settings
    peak_busbw_gbs: float
    peak_bytes: int
    fit: Fit
    grade: Grade = "unknown"
    summary: str = ""
    ceiling_gbs: float | None = None
    percent_of_ceiling: float | None = None
    ports: list[str] = []
    assumptions: list[str] = []
    likely_causes: list[str] = []


class Axis(msgspec.Struct):
    """A variable of a search, with the values to try beside the baseline's."""

    name: str
    values: list[str]
    op: str | None = None  # Where the values are for one collective alone.


class Traffic(msgspec.Struct):
    """One row of a job's workload."""

    op: str
    bytes: int
    calls: Annotated[float, msgspec.Meta(gt=0, lt=1e30)]


class Effect(msgspec.Struct):
    """What one value gains over the baseline's, as the search estimates it."""

    name: str
    op: str | None
    value: str
    chosen: bool
    ratio: float
    low: float
    high: float


class Search(msgspec.Struct, kw_only=True):
    """What `netcfg tune` adds to a result. Its estimates confirm nothing."""

    budget_s: float
    spent_s: float = 0
    built_in_axes: bool = False
    not_searched: list[str] = []  # Variables that were given, and that speed cannot choose.
    pairs: int | None = None  # Of confirming launches, where the user chose their number.
    workload_note: str = ""  # What the plan's workload leaves out.
    candidate: Comparison | None = None
    effects: list[Effect] = []
    gain_left: float | None = None  # The ratio by which other settings may still be faster.
    values_not_tried: int = 0
    values_ruled_out: list[str] = []  # Their launches gave wrong data, or all failed.


class Plan(msgspec.Struct, kw_only=True):
    """The work to do. It must be equal on all nodes, and when a sweep is resumed."""

    backend: str
    op: str
    dtype: str
    sizes: list[int]
    iters: int
    warmup: int
    repeats: int
    nproc: int
    nodes: int
    combinations: list[Settings]  # Empty in a search, which has axes.
    axes: list[Axis] = []
    workload: list[Traffic] = []  # If given, one row for each size.

    def ops(self) -> list[str]:
        return list(dict.fromkeys(row.op for row in self.workload)) or [self.op]

    def variables(self) -> list[str]:
        """Those that a launch may set."""
        swept = (name for settings in self.combinations[:1] for name in settings)
        return list(dict.fromkeys([*swept, *(axis.name for axis in self.axes)]))


class Result(msgspec.Struct, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    netcfg_version: str = __version__
    created: str | None = None
    command: str | None = None
    backend: str
    op: str | None = None
    dtype: str | None = None
    ranks: int | None = None
    nodes: int | None = None
    nccl_version: str | None = None
    complete: bool = True
    profile: str | None = None
    # The starting environment, which is the baseline: only its communication and swept variables.
    environment: Settings = {}
    plan: Plan | None = None
    verdict: Verdict = msgspec.field(default_factory=Verdict)
    findings: list[Finding] = []
    points: list[Point] = []
    baseline: Point | None = None
    confirmation: Confirmation | None = None
    search: Search | None = None
    assessments: list[Assessment] = []
    scan: Scan | None = None
    hosts: list[Host] = []

    def all_points(self) -> list[Point]:
        """The points, after the baseline where that was measured apart from them."""
        return [self.baseline, *self.points] if self.baseline else self.points

    def launched_points(self) -> list[Point]:
        """All points, and then the two of the confirmation."""
        pair = msgspec.structs.astuple(self.confirmation) if self.confirmation else ()
        return [*self.all_points(), *pair]
