"""The state of each process group, as `diagnose --json` gives it under `waits`."""

import msgspec


class GroupRow(msgspec.Struct):
    """A group has one row, or one for each call in which its ranks wait."""

    group: str
    members: list[int]
    number: int  # Of that call, or of the last one. 0: a send, a receive or an unrecorded call.
    operation: str | None = None  # None: no rank waits.
    waiting: list[int] = []
    waits_for: list[int] = []


class Waits(msgspec.Struct):
    checked: str
    groups: list[GroupRow]
    slow_ranks_ruled_out: bool = False
