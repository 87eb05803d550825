"""Rules on the IP interface over which ranks find each other."""

import re
from collections.abc import Iterator

from netcfg.checks.context import Context, assignment, rule
from netcfg.envfiles.job import LOCAL_MASTERS
from netcfg.findings import Finding, Severity
from netcfg.nccl.interface_choice import Candidate, candidates, is_virtual
from netcfg.nccl.name_lists import NameList, interface_list, repaired
from netcfg.nccl.selection import IB
from netcfg.nccl.versions import NEWEST
from netcfg.units import listed

_IFNAME = "NCCL_SOCKET_IFNAME"
_GLOO = "GLOO_SOCKET_IFNAME"
_POD_NETWORK = re.compile(r"cni|flannel|tunl|vxlan\.calico|weave")
_BARE_PREFIXES = ("bond", "em", "en", "eno", "enp", "ens", "eth", "hsn", "ib", "ibp", "ibs", "net")


def _names(context: Context) -> NameList | None:
    """NCCL_SOCKET_IFNAME, where it decides."""
    text = context.text(_IFNAME) or ""
    if len(text) < 2 or context.text("NCCL_COMM_ID") != "":
        return None
    return interface_list(text, context.version)


def _found(context: Context) -> list[Candidate]:
    return context.selection.interfaces.found or []


def _names_only_devices(context: Context) -> bool:
    names = _names(context)
    if not names or names.exclude or _found(context):
        return False
    return bool(names.entries) and all(re.match(r"mlx\d", entry.name) for entry in names.entries)


def _is_link_local(candidate: Candidate) -> bool:
    return candidate.address is not None and candidate.address.ip.is_link_local


def _use_a_real_interface(context: Context, variable: str = _IFNAME) -> str:
    real = [
        candidate.name
        for candidate in candidates(context.host.interfaces or [], "", NEWEST)
        if candidate.name != "lo" and not (is_virtual(candidate.name) or _is_link_local(candidate))
    ]
    advice = "Name the interface that reaches the other nodes"
    if not real:
        return f"{advice}; `ip -br addr` lists them."
    example = assignment(variable, real[0] if variable == _GLOO else f"={real[0]}")
    return f"{advice} ({listed(real)}?), as in {example}" if real[1:] else f"{advice}: {example}"


@rule("socket-ifname-no-match")
def no_interface(context: Context) -> Iterator[Finding]:
    """`NCCL_SOCKET_IFNAME` matches no interface that has an address.

    NCCL fails to start, even on one node. Names differ between machines: `eth` matches neither
    `ens5` nor `bond0`. Give a comma list that covers every node, without spaces or quotes.
    """
    names = _names(context)
    flawed = [entry for entry in names.entries if entry.flaw] if names else []
    if names and flawed:
        fatal = not names.exclude and len(flawed) == len(names.entries)
        fatal |= context.selection.interfaces.found == []
        yield context.finding(
            "socket-ifname-no-match",
            "error" if fatal else "warning",
            f"No interface can match {listed(repr(entry.name) for entry in flawed)} in "
            f"{_IFNAME}: {flawed[0].flaw}." + " NCCL fails to start." * fatal,
            f"Write {assignment(_IFNAME, repaired(context.text(_IFNAME) or ''))}",
            _IFNAME,
        )
    elif context.selection.interfaces.found == [] or _names_only_devices(context):
        name = next(filter(context.text, ("NCCL_COMM_ID", _IFNAME, "NCCL_SOCKET_FAMILY")), None)
        cause = f"{context.shown(name)} matches no" if name else "This host has no"
        mistake = " RDMA devices are named in NCCL_IB_HCA." * _names_only_devices(context)
        yield context.finding(
            "socket-ifname-no-match",
            "error" if name else "warning",
            f"{cause} interface that is up and has an address, so NCCL fails to start.{mistake}",
            _use_a_real_interface(context),
            name or "",
        )


@rule("socket-ifname-loopback")
def loopback(context: Context) -> Iterator[Finding]:
    """NCCL will use the loopback interface, on which no other node can reach it.

    Setting `NCCL_SOCKET_IFNAME` replaces NCCL's own filter, and NCCL takes the first match in the
    system's order, where `lo` comes first. So `^docker0` and `eth0,lo` both mean `lo`. Exclude it
    as well, or name the real interface. A one-node job is not reported. Where the count of nodes
    is not known, `lo` alone is only `info` if the job keeps gloo or its master there too, or turns
    RDMA off.
    """
    names = _names(context)
    if context.selection.interfaces.found is not None:
        on_loopback = context.selection.socket_interface == "lo"
    else:
        on_loopback = bool(names and names.admits("lo"))
        on_loopback &= context.text("NCCL_SOCKET_FAMILY") != "AF_INET6"
    if not on_loopback or context.job.nodes == 1:
        return
    cause, fix = "This host leaves NCCL only", _use_a_real_interface(context)
    if names:
        cause = f"With {context.shown(_IFNAME)} NCCL takes"
    if names and names.exclude:
        text = repaired(context.text(_IFNAME) or "")
        covered = not interface_list(text, context.version).admits("lo")
        fix = f"Exclude it too: {assignment(_IFNAME, text if covered else text + ',lo')}"
    message = f"{cause} the loopback interface, so ranks on other nodes cannot connect."
    severity = "info" if _is_written_for_one_node(context) else context.breaks_network
    yield context.finding("socket-ifname-loopback", severity, message, fix, _IFNAME)


def _is_written_for_one_node(context: Context) -> bool:
    if context.job.nodes or context.text(_IFNAME) not in ("lo", "=lo") or not context.job.file:
        return False
    is_local_master = context.written("MASTER_ADDR") in LOCAL_MASTERS
    return is_local_master or context.written(_GLOO) == "lo" or context.rdma_turned_off


@rule("socket-ifname-virtual")
def virtual(context: Context) -> Iterator[Finding]:
    """NCCL uses a Docker bridge, a veth or another interface that exists only inside this host.

    Other nodes cannot reach its address, so the job hangs or its connections are refused. Without
    RDMA, NCCL spreads traffic over every interface that matches, not only the first. Name the
    real one in `NCCL_SOCKET_IFNAME`.
    """
    names = _names(context)
    used = [candidate.name for candidate in _found(context)]
    if context.selection.transport == IB or context.uses_plugin:
        used = used[:1]
    if context.selection.interfaces.found is None and names and not names.exclude:
        # A pod network routes these between nodes, so a job may name them on purpose.
        used = [entry.name for entry in names.entries if not _POD_NETWORK.match(entry.name)]
    inside = [name for name in used if is_virtual(name)]
    if inside and context.job.nodes != 1:
        purpose = "NCCL uses" if used[0] in inside else "Over TCP, NCCL also sends data through"
        message = f"{purpose} {listed(inside)}, which other nodes cannot reach."
        fix = _use_a_real_interface(context)
        yield context.finding("socket-ifname-virtual", "warning", message, fix, _IFNAME)


@rule("socket-ifname-link-local")
def link_local(context: Context) -> Iterator[Finding]:
    """NCCL bootstraps on a link-local address (169.254/16 or `fe80::`).

    That is often the USB link to the server's management controller, with the same address on
    every node, so connections are refused. Name the real interface in `NCCL_SOCKET_IFNAME`.
    It is only `info` on an RDMA port that the job names, as between two directly cabled hosts.
    """
    for first in filter(_is_link_local, _found(context)[:1]):
        if context.job.nodes == 1 or is_virtual(first.name):
            continue
        cabled = _names(context) and any(one.port.netdev == first.name for one in context.taken())
        severity: Severity = "info" if cabled else "warning"
        message = (
            f"NCCL bootstraps on {first.name}, whose address {first.address} is link-local: only "
            "a node on the same link can reach it."
        )
        fix = _use_a_real_interface(context)
        yield context.finding("socket-ifname-link-local", severity, message, fix, _IFNAME)


@rule("socket-ifname-down")
def not_running(context: Context) -> Iterator[Finding]:
    """NCCL bootstraps on an interface that has an address but no link.

    Releases before 2.28.3 do not check, and other nodes then cannot connect. Bring the link up,
    or name another interface in `NCCL_SOCKET_IFNAME`.
    """
    for first in _found(context)[:1]:
        if first.running is False and context.job.nodes != 1 and not is_virtual(first.name):
            message = f"NCCL bootstraps on {first.name}, which is down."
            fix = _use_a_real_interface(context)
            yield context.finding(
                "socket-ifname-down", context.breaks_network, message, fix, _IFNAME
            )


@rule("socket-ifname-prefix-match")
def longer_name_wins(context: Context) -> Iterator[Finding]:
    """An entry of `NCCL_SOCKET_IFNAME` names one interface, and NCCL takes another.

    Entries are prefixes, so `eth1` matches `eth10`, and the first in the system's order wins.
    Start the list with `=` for exact names.
    """
    names, found = _names(context), [candidate.name for candidate in _found(context)]
    if not names or names.exclude or not found:
        return
    named = [entry.name for entry in names.entries]
    meant = [name for name in named if name in found and found[0].startswith(name)]
    if meant and found[0] not in named:
        yield context.finding(
            "socket-ifname-prefix-match",
            context.harms_network,
            f"{meant[0]} in {_IFNAME} is a prefix, and {found[0]} comes first, so NCCL takes that.",
            f"Ask for exact names: {assignment(_IFNAME, '=' + ','.join(named))}",
            _IFNAME,
        )


@rule("gloo-ifname-no-match", reach="gloo")
def gloo_interface(context: Context) -> Iterator[Finding]:
    """`GLOO_SOCKET_IFNAME` holds something other than the exact name of an interface.

    Unlike NCCL, Gloo takes no prefix, `^` or `=`, and every name in its list must have an
    address. Creating a Gloo group, as many NCCL jobs also do, fails with "Unable to find
    address". Give the full name, or remove the variable.
    """
    text = context.written(_GLOO) or ""
    if len(text) < 2:  # PyTorch takes that as unset.
        return
    interfaces = context.host.interfaces
    addressed = [one.name for one in interfaces or () if one.addresses != []]
    all_listed = interfaces is not None and not context.host.interfaces_partial
    wrong = [
        repr(name)
        for name in text.split(",")
        if name and name not in addressed
        if all_listed or name in _BARE_PREFIXES or not re.fullmatch(r"[\w.:-]+", name)
    ]
    if wrong:
        message = (
            f"No interface with an address is called {listed(wrong)}. {_GLOO} takes exact names "
            "only, so creating a Gloo group fails."
        )
        fix = _use_a_real_interface(context, _GLOO)
        yield context.finding("gloo-ifname-no-match", "error", message, fix, _GLOO)
