"""What differs between the conditions that two results recorded."""

from collections.abc import Iterator, Sequence

import msgspec

from netcfg.host.facts import node_facts
from netcfg.host.snapshot import Host, natural_order
from netcfg.nccl.settings import is_communication_variable
from netcfg.results.model import Result

_MOST_NAMES = 4


class Change(msgspec.Struct, frozen=True):
    file: str  # The later one.
    what: str
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.what}: {self.before} -> {self.after}"


def changes_between(before: Result, after: Result, file: str) -> list[Change]:
    """A fact that only one of them recorded is not a change."""
    found = (*_variables(before, after), *_run(before, after), *_hosts(before.hosts, after.hosts))
    return [Change(file, *change) for change in found]


def not_recorded(before: Result, after: Result) -> list[str]:
    """What could have changed unseen."""
    known = {
        "variables": all(result.plan or result.environment for result in (before, after)),
        "nodes, drivers and firmware": before.hosts and after.hosts,
    }
    return [*(what for what in known if not known[what]), "switches, cables and other jobs"]


def would_record(result: Result, name: str) -> bool:
    """Whether a variable that the result lacks was not set. Others are left out, as secrets."""
    is_swept = result.plan is not None and name in result.plan.variables()
    return is_swept or name in result.environment or is_communication_variable(name)


def _variables(before: Result, after: Result) -> Iterator[tuple[str, str, str]]:
    if not all(result.plan or result.environment for result in (before, after)):
        return
    for name in sorted(before.environment.keys() | after.environment.keys()):
        if not (would_record(before, name) and would_record(after, name)):
            continue
        # nccl-tests shows only the variables that NCCL logged or the command line held.
        old, new = (
            result.environment.get(name, "not set" if result.plan else "not shown")
            for result in (before, after)
        )
        if old != new:
            yield name, old, new


def _run(before: Result, after: Result) -> Iterator[tuple[str, str, str]]:
    old, new = (
        {"NCCL in the run": result.nccl_version, "profile": result.profile} | run_conditions(result)
        for result in (before, after)
    )
    for what in old:
        if old[what] and new[what] and old[what] != new[what]:
            yield what, str(old[what]), str(new[what])


def run_conditions(result: Result) -> dict[str, object]:
    transports = {point.transport for point in result.all_points() if point.transport}
    return {
        "backend": result.backend,
        "transport": " or ".join(sorted(transports)),
        "collective": result.op,
        "type": result.dtype,
        "ranks": result.ranks,
        "nodes": result.nodes,
    }


def _hosts(before: Sequence[Host], after: Sequence[Host]) -> Iterator[tuple[str, str, str]]:
    old_names, new_names = ({h.hostname for h in hosts if h.hostname} for hosts in (before, after))
    if old_names and new_names and old_names != new_names:
        yield "nodes replaced", _few(old_names - new_names), _few(new_names - old_names)
    devices = {device.name for host in (*before, *after) for device in host.devices}
    old, new = _facts(before, devices), _facts(after, devices)
    places: dict[tuple[str, str, str], set[str]] = {}
    for place, kind in (key for key in old if key in new):
        was, now = old[place, kind], new[place, kind]
        if was.keys() != now.keys():
            change = (kind, _values(was, now, len(before)), _values(now, was, len(after)))
            places.setdefault(change, set()).add(place)
    for (kind, was_text, now_text), where in places.items():
        yield f"{kind} of {_few(where)}" if any(where) else kind, was_text, now_text


def _facts(hosts: Sequence[Host], devices: set[str]) -> dict[tuple[str, str], dict[str, set[str]]]:
    """By place and kind: each value, with the nodes that have it."""
    facts: dict[tuple[str, str], dict[str, set[str]]] = {}
    for number, host in enumerate(hosts):
        for key, fact in node_facts(host, {name: name for name in devices}, devices).items():
            value = fact.words.removeprefix(f"{key[1]} ")
            facts.setdefault(key, {}).setdefault(value, set()).add(host.hostname or f"#{number}")
    return facts


def _values(ours: dict[str, set[str]], others: dict[str, set[str]], nodes: int) -> str:
    """Only the values that the other run lacks, with their nodes unless that is all of them."""
    own = {value: names for value, names in ours.items() if value not in others}
    described = (
        value if len(names) == nodes else f"{value} on {_few(names)}"
        for value, names in own.items()
    )
    return "; ".join(described) or " or ".join(ours)


def _few(names: set[str]) -> str:
    ordered = sorted(names, key=natural_order)
    more = f" and {len(ordered) - _MOST_NAMES} more" if len(ordered) > _MOST_NAMES else ""
    return ", ".join(ordered[:_MOST_NAMES]) + more or "none"
