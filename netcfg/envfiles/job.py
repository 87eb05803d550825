"""What a job file says about the processes that it starts."""

import msgspec

from netcfg.findings import Finding
from netcfg.nccl.settings import Setting

LOCAL_MASTERS = ("localhost", "127.0.0.1")  # With such a MASTER_ADDR, a job has one node.


class Role(msgspec.Struct, frozen=True):
    """Where a container stands in a job of several kinds of pod."""

    resource: str  # The same for all roles of one job.
    name: str  # In lower case: master, leader, worker.
    container: str = ""


class Job(msgspec.Struct):
    """One environment in which NCCL would run. A file can hold several: containers, launches."""

    file: str | None = None
    label: str | None = None  # Tells a file's jobs apart: "Worker/trainer".
    # Every variable that the file sets, not only NCCL's: a typo can lose the prefix.
    settings: dict[str, Setting] = {}
    nodes: int | None = None
    role: Role | None = None
    # The images that the file names with a tag. The job's NCCL is in one of them.
    images: list[str] = []
    pinned_torch: tuple[int, int] | None = None  # By the requirements of its repository.
    nccl_is_assumed: bool = False  # Nothing tells its NCCL's release, so the newest is judged.
    # The one collective that it runs, as NCCL spells it, where it is a benchmark: AllReduce.
    # "Unknown" for a benchmark that is chosen when it runs.
    collective: str | None = None
    is_test: bool = False  # It was found among the tests or CI workflows of a repository.
    has_gpus: bool = False  # Its container asks for some.
    # What a container is given. None: no container, or the file does not say.
    rdma_devices: bool | None = None
    memlock_bytes: int | None = None
    shm_bytes: int | None = None
    # Faults of the file's own syntax, such as a quoted value in nccl.conf.
    findings: list[Finding] = []
    # A sentence on each thing that may set further variables, such as a sourced file.
    unread: list[str] = []
    # A sentence on the variables that the file assigns, but that none of its jobs gets.
    unreached: str | None = None
    # Assignments in the file that no job is seen to get, as in a function that is never called.
    written: list[tuple[str, Setting]] = []
    # The file could not be followed, as with a template: all that is known of it is in `written`.
    only_written: bool = False
    # Variables that the file itself reads, so that their names need not be NCCL's.
    own_names: set[str] = set()
    # What `# netcfg: ignore` comments silence: file, line and id. Line None: findings without one.
    silenced: set[tuple[str | None, int | None, str]] = set()
