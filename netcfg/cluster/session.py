"""One run on a job's nodes: its environment, the nodes' agreement, and its result file.

Every node takes the same steps on the same figures. Node 0 alone writes.
"""

import collections
import contextlib
import functools
import math
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Protocol

import msgspec

from netcfg.cluster.peers import PATIENCE_S, Message, NodeLostError, Peers
from netcfg.envfiles.live import live_job
from netcfg.errors import NetcfgError
from netcfg.findings import Finding
from netcfg.host.live import detect_host
from netcfg.host.snapshot import Host
from netcfg.nccl.agreement import shared_variables, vendor_variables
from netcfg.nccl.settings import Environment
from netcfg.nccl.versions import choose_version
from netcfg.profile.load import load_profile
from netcfg.profile.model import Profile
from netcfg.ranks.cpus import cpu_findings, widen_binding
from netcfg.results.model import Result
from netcfg.results.store import save_result, set_aside
from netcfg.results.trial import TrialResult
from netcfg.units import counted, listed
from netcfg.version import __version__

_LONGEST_VALUE = 120
_MOST_DIFFERENCES = 5
# Result files get shared, and these options may hold a switch's login.
_PRIVATE_OPTIONS = ("--cut", "--repair")


class Progress(Protocol):
    def __call__(self, step: str, done: int, total: int, most_left_s: float = math.inf, /) -> None:
        """Called as each step starts."""


class Session:
    def __init__(
        self,
        peers: Peers,
        out: Path | None,
        note: Callable[[str], None],
        progress: Callable[[], contextlib.AbstractContextManager[Progress]],
    ) -> None:
        self.peers = peers
        self.leader = peers.node_rank == 0
        self.out = out if self.leader else None
        self.note = note
        self.progress = progress
        self.environment = dict(os.environ)  # What the ranks start from.
        self.profile: Profile | None = None
        self.result: Result | TrialResult | None = None  # Once recording has begun.

    @functools.cached_property
    def host(self) -> Host:
        return detect_host()

    def use_profile(self, name: str | None) -> None:
        if name:
            self.profile = load_profile(name)
            self.environment |= self.profile.env

    def effective_environment(self) -> Environment:
        """What NCCL sees on this node: the environment, with the gaps filled from nccl.conf."""
        return live_job(self.environment, choose_version(None, self.host)).settings

    def gather(self, mine: Message, kind: type[Message]) -> list[Message]:
        """Every node's value, by node rank."""
        return self.peers.exchange(mine, kind, PATIENCE_S)

    def from_leader(self, mine: Message | None, kind: type[Message]) -> Message | None:
        """Node 0's value. What the other nodes give is not used."""
        sent = [mine] if self.leader and mine is not None else []
        return next(iter(self.gather(sent, list[kind])[0]), None)  # type: ignore[valid-type]

    def shared_variables(self) -> dict[str, str]:
        """This node's values of the variables that must agree, against node 0's defaults."""
        version = choose_version(self.from_leader(self.host.nccl_version, str), None)
        return shared_variables(self.effective_environment(), version)

    def require_same_plan(self, plan: msgspec.Struct | dict[str, object]) -> None:
        # On its own, since another version may not understand the rest.
        self._require_equal({"The netcfg version": __version__})
        fields = msgspec.to_builtins(plan).items()
        self._require_equal({f"The plan's {k}": msgspec.json.encode(v).decode() for k, v in fields})

    def require_agreement(self, plan: msgspec.Struct) -> None:
        """Raises NetcfgError, naming the nodes that differ in plan, NCCL version or variables."""
        self.require_same_plan(plan)
        nccl = {"The NCCL version": self.host.nccl_version or "none"}
        vendors = vendor_variables(self.effective_environment())
        self._require_equal(nccl | self.shared_variables() | vendors)

    def claim_cpus(self, ranks: int) -> list[Finding]:
        """Before this node starts that many ranks. Warns of the nodes that have too few CPUs."""
        cpus = self.gather(widen_binding(ranks), int)
        return cpu_findings(dict(zip(self.peers.names, cpus, strict=True)), ranks)

    def begin(self, result: Result | TrialResult) -> None:
        """Takes a new result, and keeps a copy of any file that it will replace."""
        result.created = datetime.now(timezone.utc).isoformat(timespec="seconds")
        result.command = _command_line(sys.argv[1:])
        if self.out and (backup := set_aside(self.out)):
            self.note(f"The earlier {self.out} is now {backup}.")
        self.result = result

    @contextlib.contextmanager
    def recording(self, result: Result | TrialResult, resumed: bool = False) -> Iterator[None]:
        """Around the measurements, which call `save` as they go.

        The result is complete where the block ends normally. A lost node ends the block early, and
        becomes the result's first finding.
        """
        if not resumed:
            self.begin(result)
        self.result, result.complete = result, False
        self.save()
        try:
            yield
            result.complete = True
        except NodeLostError as error:
            result.findings.insert(0, error.finding)

    def save(self) -> None:
        if self.out and self.result:
            save_result(self.result, self.out)

    def _require_equal(self, facts: dict[str, str]) -> None:
        nodes = self.gather(facts, dict[str, str])
        differences = []
        for subject in dict.fromkeys(subject for node in nodes for subject in node):
            values = [node.get(subject, "the default") for node in nodes]
            if len(set(values)) > 1:
                differences.append(_difference(subject, values, self.peers.names))
        if differences:
            raise NetcfgError(
                f"The nodes differ. {' '.join(differences[:_MOST_DIFFERENCES])}",
                "Give every node the same image, command, variables and nccl.conf.",
            )


def _difference(subject: str, values: Sequence[str], names: Sequence[str]) -> str:
    holders = collections.defaultdict(list)
    for name, value in zip(names, values, strict=True):
        holders[value].append(name)
    usual, *odd = sorted(holders, key=lambda value: -len(holders[value]))
    others = holders[usual][0] if len(holders[usual]) == 1 else counted(len(holders[usual]), "node")
    exceptions = [f"{_short(value)} on {listed(holders[value])}" for value in odd]
    return f"{subject} is {listed(exceptions)}, but {_short(usual)} on {others}."


def _short(value: str) -> str:
    return value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}..."


def _command_line(words: Sequence[str]) -> str:
    kept = ["netcfg"]
    for word in words:
        if kept[-1] in _PRIVATE_OPTIONS:
            kept.append("COMMAND")
        elif (option := word.partition("=")[0]) in _PRIVATE_OPTIONS and option != word:
            kept += [option, "COMMAND"]
        else:
            kept.append(word)
    return shlex.join(kept).encode(errors="replace").decode()
