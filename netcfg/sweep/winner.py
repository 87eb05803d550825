"""A winner as a job should use it: its variables, what they cost, and its profile."""

import re
from pathlib import Path

import msgspec

from netcfg.engines.registry import BACKENDS
from netcfg.nccl.values import parse_integer
from netcfg.nccl.versions import choose_version
from netcfg.profile.model import Profile
from netcfg.results.model import Result, Settings
from netcfg.results.summary import describe_run, describe_settings
from netcfg.sweep import per_collective
from netcfg.units import format_size

# These name one node or one run. In a profile, they would break the next job.
_IDENTITY = ("NCCL_HOSTID", "NCCL_COMM_ID")
_GPU_CORES = "GPU cores and memory"
# What a higher value takes from training, and the value that NCCL uses at the least when unset.
_COSTS = {
    "NCCL_MIN_CTAS": (_GPU_CORES, 0),
    "NCCL_MIN_NCHANNELS": (_GPU_CORES, 0),
    "NCCL_MAX_CTAS": (_GPU_CORES, 64),
    "NCCL_MAX_NCHANNELS": (_GPU_CORES, 64),
    "NCCL_NCHANNELS_PER_NET_PEER": (_GPU_CORES, 0),
    "NCCL_BUFFSIZE": ("GPU memory", 4 * 1024**2),
    "NCCL_SOCKET_NTHREADS": ("CPU cores", 1),
}


def settings_for_job(result: Result, best: Settings) -> Settings:
    """With an algorithm or protocol limited to the collective that was measured."""
    op = result.op or ""
    if op not in per_collective.OPS or not _has_per_collective_syntax(result):
        return best
    return {
        name: per_collective.with_value(result.environment.get(name), op, value)
        if per_collective.needs_scope(name, value) and value != result.environment.get(name)
        else value
        for name, value in best.items()
    }


def _has_per_collective_syntax(result: Result) -> bool:
    version = choose_version(result.nccl_version, next(iter(result.hosts), None))
    return BACKENDS[result.backend].uses_nccl and version >= per_collective.SINCE


def describe_costs(best: Settings, environment: Settings) -> list[str]:
    costs = []
    for name, (resource, unset) in _COSTS.items():
        before = parse_integer(environment[name]) if environment.get(name) else unset
        if name in best and (parse_integer(best[name]) or 0) > (before or 0):
            costs.append(f"{name}={best[name]} takes {resource} from training")
    if not costs:
        return []
    return [f"{'; '.join(costs)}. This benchmark cannot see that cost: time a real training step."]


def winning_profile(result: Result, parent: Profile | None, path: Path) -> Profile | None:
    """The whole environment that won, so that it means the same if its parent changes or moves."""
    if result.verdict.best is None:
        return None
    best = settings_for_job(result, result.verdict.best)
    measured = {name: value for name, value in result.environment.items() if name not in _IDENTITY}
    before = (parent.env if parent else {}) | measured
    command = "netcfg tune" if result.search else "netcfg bench"
    profile = msgspec.structs.replace(
        parent or Profile(name=""),
        name=path.stem,
        aliases=[],
        description=f"Tuned by {command}: {describe_settings(best)}",
        source=result.command or command,
        env=before | best,
        evidence=_evidence(result, parent, before, best),
    )
    if any(":" in best.get(name, "") for name in per_collective.VARIABLES):
        required, since = profile.requires.nccl or "", per_collective.SINCE
        if tuple(map(int, re.findall(r"\d+", required))) < since:
            profile.requires = msgspec.structs.replace(profile.requires, nccl=str(since))
    return profile


def _evidence(
    result: Result, parent: Profile | None, before: Settings, best: Settings
) -> dict[str, str]:
    assert result.plan
    plan = result.plan
    changes = (
        f"{name} from {before.get(name, 'unset')} to {value}"
        for name, value in best.items()
        if before.get(name) != value
    )
    replaced = {name: before[name] for name in best if name in before}
    inherited = parent.env if parent else {}
    rows = (f"{row.calls:g} x {row.op} of {format_size(row.bytes)}" for row in plan.workload)
    evidence = {
        "based_on": result.profile or "no profile",
        "from_environment": ", ".join(name for name in before if name not in inherited),
        "changed": ", ".join(changes),
        "verdict": result.verdict.reason,
        "baseline": describe_settings(replaced) if replaced else "",
        "measured": describe_run(result),
        "nccl": result.nccl_version,
        "sizes": ", ".join(map(format_size, plan.sizes)),
        "workload": ", ".join(rows),
        "date": result.created,
        "earlier": _earlier_changes(parent.evidence) if parent else "",
    }
    return {key: text for key, text in evidence.items() if text}


def _earlier_changes(evidence: dict[str, str]) -> str:
    """The parent's own record, which is lost if the new profile replaces it."""
    if "changed" not in evidence:
        return ""
    origin = f"{evidence.get('date', 'Undated')}, based on {evidence.get('based_on', 'no profile')}"
    record = f"{origin}: {evidence['changed']}. {evidence.get('verdict', '')}".strip()
    return "\n".join(filter(None, [evidence.get("earlier"), record]))
