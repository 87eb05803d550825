"""The record of a failure rehearsal, and the file that holds it."""

from typing import Literal

import msgspec

from netcfg.files import decode_document
from netcfg.findings import Finding
from netcfg.version import __version__

SCHEMA_VERSION = 1

_NCCL_PREFIXES = ("NCCL_", "TORCH_NCCL_")
_FABRIC_PREFIXES = ("NCCL_IB_", "NCCL_NET_GDR_", "NCCL_CROSS_NIC", "RDMAV_", "FI_")


class Recovery(msgspec.Struct, kw_only=True):
    """From a fault until every rank has finished a step again. Phases end at the slowest rank."""

    faults: list[str]
    start_s: float
    detect_s: float
    shrink_s: float
    rebuild_s: float
    first_step_s: float
    downtime_s: float
    steps_lost: int  # Finished before the fault, and done again after it.


class Verification(msgspec.Struct, kw_only=True):
    """How far the answer lies from that of a fault-free run in one process."""

    answer: str
    reference: str
    error: float | None  # None where the answer is not a number.
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.error is not None and self.error <= self.tolerance


class Chunk(msgspec.Struct, kw_only=True):
    """One rank's share of every step."""

    rank: int
    index: int
    size: int
    unit: str


class Span(msgspec.Struct, array_like=True):
    """What one rank was doing: work, frozen, detect, shrink, rebuild or first_step."""

    rank: int
    phase: str
    start_s: float
    end_s: float


class Signal(msgspec.Struct):
    """A fault as it was delivered."""

    fault: str
    rank: int
    time_s: float


class Timeline(msgspec.Struct, kw_only=True):
    """Times count from the moment at which the first rank was ready."""

    signals: list[Signal] = []
    spans: list[Span] = []
    progress: list[tuple[float, int]] = []  # When the count of finished steps changed, and to what.


Training = Literal["continued", "began again", "diverged", "unknown"]


class Outage(msgspec.Struct, kw_only=True):
    """One interruption of the user's own job. Times count from the fault; None was not seen."""

    faults: list[str]
    ranks: list[int]
    start_s: float  # Since the job started.
    step: int | None  # The last one that it had printed.
    detect_s: float | None = None
    restart_s: float | None = None
    downtime_s: float | None = None
    catch_up_s: float | None = None  # Until it was as far as before.
    resumed_step: int | None = None
    steps_lost: int | None = None
    training: Training = "unknown"
    first_loss: float | None = None
    expected_loss: float | None = None  # At the resumed step, before the fault.
    resumed_loss: float | None = None


class FailureCost(msgspec.Struct, kw_only=True):
    """An estimate for a long run. Shares are of its wall time, from 0 to 1."""

    mtbf_s: float
    downtime_share: float
    checkpoint_s: float | None = None
    checkpoint_measured: bool = False
    best_interval_s: float | None = None
    best_interval_steps: int | None = None
    best_share: float | None = None
    interval_steps: int | None = None  # The job's own interval, as the user gave it.
    share: float | None = None


class OwnJob(msgspec.Struct, kw_only=True):
    outages: list[Outage] = []
    exit_code: int | None = None  # None: the trial ended it.
    end_s: float | None = None  # Since it started.
    progress: str | None = None  # The kind of line that showed its steps.
    steps_per_line: int = 1
    step_s: float | None = None
    cost: FailureCost | None = None


class TrialRun(msgspec.Struct, kw_only=True):
    engine: str  # ulfm, joblib, or command for the user's own job.
    recovered: bool
    verified: bool
    survivors: int  # The ranks that finished the job, replacements included.
    downtime_s: float | None = None
    failure: str | None = None
    workload: str = "train"
    recover: str = "shrink"  # Always "redo" under joblib.
    nproc: int = 0
    nodes: int = 1
    steps: int = 0
    faults: list[str] = []
    seed: int | None = None
    transport: str | None = None  # What carried the workload's data: gloo, nccl, mpi or joblib.
    # False where ranks can only have talked through one host's memory and loopback.
    may_use_fabric: bool = False
    steps_lost: int | None = None
    recoveries: list[Recovery] = []
    verification: Verification | None = None
    chunks_before: list[Chunk] = []
    chunks_after: list[Chunk] = []
    timeline: Timeline = msgspec.field(default_factory=Timeline)
    log_tail: list[str] = []
    job: OwnJob | msgspec.UnsetType = msgspec.UNSET

    @property
    def own_job(self) -> OwnJob | None:
        return self.job if isinstance(self.job, OwnJob) else None

    def could_depend_on(self, variable: str) -> bool:
        """False where nothing in this run can have acted on the variable."""
        if variable.startswith(_FABRIC_PREFIXES) and not self.may_use_fabric:
            return False
        if variable.startswith(_NCCL_PREFIXES):
            return self.transport == "nccl"
        if variable.startswith("GLOO_"):
            on_loopback = variable == "GLOO_SOCKET_IFNAME" and self.nodes == 1
            return self.transport == "gloo" and not on_loopback
        return not variable.startswith("UCX_")  # ULFM runs on Open MPI's ob1, never on UCX.


class TimeoutRun(msgspec.Struct, kw_only=True):
    """What one value of NCCL_IB_TIMEOUT made of the outage."""

    timeout: int
    # unaffected: the traffic never stalled. failed: it broke for another reason than the cut.
    outcome: Literal["survived", "died", "unaffected", "failed"]
    survived: bool
    verified: bool = False
    outage_s: float | None = None  # As measured, from the end of the cut to the end of the repair.
    stall_s: float | None = None
    time_to_error_s: float | None = None
    predicted_error_s: float
    completion_status: int | None = None
    failure: str | None = None


class LinkTrial(msgspec.Struct, kw_only=True):
    backend: str
    transport: str | None = None
    nodes: int = 1
    outage_s: float
    retry_count: int
    margin: float
    timeouts: list[TimeoutRun] = []
    recommended: int | None = None
    reason: str = ""


class TrialResult(msgspec.Struct, kw_only=True):
    """Process faults fill `runs`, and a link fault `link`."""

    schema_version: int = SCHEMA_VERSION
    kind: Literal["trial"] = "trial"
    netcfg_version: str = __version__
    created: str | None = None
    command: str | None = None
    complete: bool = True
    runs: list[TrialRun] = []
    link: LinkTrial | None = None
    findings: list[Finding] = []


class _Kind(msgspec.Struct):
    kind: str = ""


def is_trial_result(text: str) -> bool:
    try:
        return msgspec.json.decode(text, type=_Kind).kind == "trial"
    except (msgspec.DecodeError, RecursionError):
        return False


def decode_trial_result(text: str, name: str) -> TrialResult:
    return decode_document(
        text, TrialResult, name=name, what="a trial result", newest_version=SCHEMA_VERSION
    )
