"""Who waits for whom, folded so that thousands of ranks fit a terminal or a page."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from netcfg.diagnose.waits.table import GroupRow, Waits
from netcfg.findings import Finding
from netcfg.render import text
from netcfg.units import counted, format_ranges

_NO_ALL_CLEAR = ("evidence-incomplete", "slow-start", "straggler")
_TERMINAL_ROWS = 10
_PICTURE_ROWS = 24
_PICTURE_COLUMNS = 16


class Picture(NamedTuple):
    """Groups down and ranks across. Ranks that stand alike in every row share a column."""

    columns: list[tuple[str, bool]]  # The ranks, and whether they are at fault.
    rows: list[tuple[str, str, list[str]]]  # The group, the call, and a role in each column.
    left_out: str


def verdict(waits: Waits, findings: Sequence[Finding]) -> str:
    unsure = any(one.severity != "info" or one.id in _NO_ALL_CLEAR for one in findings)
    if unsure or not waits.groups or any(row.waiting for row in waits.groups):
        return waits.checked
    claim = "holds the others up" if waits.slow_ranks_ruled_out else "is seen to be stuck"
    return f"No rank {claim}. {waits.checked}"


def waits_table(waits: Waits) -> str:
    busy = _nearest_the_root(waits.groups)
    idle = [row for row in waits.groups if not row.operation]
    rows = [
        [
            row.group,
            _call(row),
            format_ranges(row.waiting, 3),
            format_ranges(row.waits_for, 3) or "-",
        ]
        for row in busy[:_TERMINAL_ROWS]
    ]
    if rest := busy[_TERMINAL_ROWS:]:
        waiting = format_ranges((rank for row in rest for rank in row.waiting), 3)
        rows.append([counted(len(rest), "more wait"), "", waiting, ""])
    if not rows:
        members = [[row.group, format_ranges(row.members, 3), f"#{row.number}"] for row in idle]
        if len(idle) > _TERMINAL_ROWS:
            members[_TERMINAL_ROWS:] = [[counted(len(idle) - _TERMINAL_ROWS, "more group"), "", ""]]
        return text.table(["Group", "Ranks", "Last call"], members) if members else ""
    if idle:
        rows.append([counted(len(idle), "other group"), "no call is open", "-", "-"])
    return text.table(["Group", "Call", "Ranks in it", "Waiting for"], rows)


def picture(waits: Waits, at_fault: Collection[int]) -> Picture:
    rows = _nearest_the_root(waits.groups) + [row for row in waits.groups if not row.operation]
    shown = rows[:_PICTURE_ROWS]
    roles = [
        dict.fromkeys(row.members, "member")
        | dict.fromkeys(row.waiting, "waits")
        | dict.fromkeys(row.waits_for, "awaited")
        for row in shown
    ]
    everyone = sorted(set(at_fault).union(*(row.members for row in rows)))
    alike: dict[object, list[int]] = defaultdict(list)
    for rank in everyone:
        pattern = (rank in at_fault, *(role.get(rank) for role in roles))
        alike[pattern if len(everyone) > _PICTURE_COLUMNS else rank].append(rank)
    awaited = {rank for row in shown for rank in row.waits_for}
    by_weight = sorted(
        alike.values(), key=lambda ranks: (ranks[0] not in at_fault, ranks[0] not in awaited)
    )
    columns = sorted(by_weight[:_PICTURE_COLUMNS])
    hidden = [
        counted(len(rows) - len(shown), "more row") * (len(rows) > len(shown)),
        counted(sum(map(len, by_weight[_PICTURE_COLUMNS:])), "more rank")
        * (len(alike) > len(columns)),
    ]
    return Picture(
        [(format_ranges(ranks, 2), ranks[0] in at_fault) for ranks in columns],
        [
            (row.group, _call(row), [role.get(ranks[0], "") for ranks in columns])
            for row, role in zip(shown, roles, strict=True)
        ],
        " and ".join(filter(None, hidden)),
    )


def _nearest_the_root(groups: list[GroupRow]) -> list[GroupRow]:
    """The rows with a call, first those that wait for a rank which itself waits for nobody."""
    busy = [row for row in groups if row.operation]
    waiting = {rank for row in busy for rank in row.waiting}
    return sorted(busy, key=lambda row: bool(row.waits_for) and waiting.issuperset(row.waits_for))


def _call(row: GroupRow) -> str:
    if not row.operation:
        return f"idle after #{row.number}"
    return f"#{row.number} {row.operation}" if row.number else row.operation
