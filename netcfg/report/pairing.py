"""Which measurement of one file stands against which of another."""

import math
from collections.abc import Iterator, Sequence

import msgspec

from netcfg.report.changes import would_record
from netcfg.report.read import Source
from netcfg.results.model import Point, Result, Sample, Settings, SizeResult
from netcfg.results.summary import by_collective

# One independent measurement: the logarithm of the bus bandwidth, by size.
_Repeat = dict[int, float]


class Series(msgspec.Struct, eq=False):
    result: Result
    settings: Settings
    repeats: list[_Repeat]
    compared_sizes: set[int] = set()

    @property
    def environment(self) -> Settings:
        return self.result.environment | self.settings

    @property
    def is_tuned(self) -> bool:
        return bool(self.result.search and self.settings)

    def sizes_left_out(self) -> list[int]:
        return sorted({size for repeat in self.repeats for size in repeat} - self.compared_sizes)


Pair = tuple[Series, Series]


def series_of(source: Source) -> list[Series]:
    """Runs of nccl-tests with equal settings are the repeats of one measurement."""
    found: dict[tuple[object, ...], Series] = {}
    for position, result in enumerate(by_collective(source.results)):
        for point in result.all_points():
            settings = settings_of(point)
            if repeats := list(filter(None, _repeats(point))):
                key = (position, *sorted(settings.items()))
                found.setdefault(key, Series(result, settings, [])).repeats += repeats
    return list(found.values())


def settings_of(point: Point) -> Settings:
    return {name: value for name, value in point.settings.items() if name != "run"}


def _repeats(point: Point) -> Iterator[_Repeat]:
    # From the times, which unlike the bandwidths that nccl-tests prints are not rounded to 0.00.
    launches: list[Sequence[Sample | SizeResult]] = [launch.samples for launch in point.launches]
    for entries in launches or [point.sizes]:
        yield {
            entry.bytes: math.log(entry.bytes) - math.log(entry.time_us)
            for entry in entries
            if entry.bytes > 0 and entry.time_us > 0
        }


def pair_up(baseline: list[Series], other: list[Series]) -> list[Pair]:
    """Like with like. A lone baseline stands against each of its collective's, or else any."""
    pairs = []
    for op in dict.fromkeys(after.result.op for after in other):
        earlier, later = ([s for s in side if s.result.op == op] for side in (baseline, other))
        if earlier and (with_search := _pairs_with_a_search(earlier, later)):
            pairs += with_search
        elif earlier and len(baseline) == 1:
            pairs += [(earlier[0], after) for after in later]
        else:
            pairs += _pairs_by_settings(earlier, later)
    return pairs or [(baseline[0], after) for after in other if len(baseline) == 1]


def _pairs_by_settings(earlier: list[Series], later: list[Series]) -> list[Pair]:
    pairs = []
    for after in later:
        alike = [before for before in earlier if before.settings == after.settings]
        alike.sort(key=lambda before: before.result.ranks != after.result.ranks)
        pairs += [(before, after) for before in alike[:1]]
    return pairs


def _pairs_with_a_search(earlier: list[Series], later: list[Series]) -> list[Pair]:
    """A search has its baseline and then any winner. A run with the saved profile is the winner."""
    if earlier[0].result.search and (later[0].result.search or len(later) == 1):
        return [
            (earlier[-1] if after.is_tuned else _nearest(after, earlier), after) for after in later
        ]
    if later[0].result.search and len(earlier) == 1:
        return [(earlier[0], _nearest(earlier[0], later))]
    return []


def _nearest(one: Series, searched: list[Series]) -> Series:
    """Where the variables do not tell, another profile than the search's is the saved one."""
    names = [name for name in searched[-1].settings if would_record(one.result, name)]

    def distance(other: Series) -> tuple[int, bool]:
        unlike = sum(other.environment.get(name) != one.environment.get(name) for name in names)
        return unlike, other.is_tuned == (other.result.profile == one.result.profile)

    return min(searched, key=distance)


def needs_no_match(series: Series, own: list[Series], other: list[Series]) -> bool:
    """One of a search's two points is enough, unless a later search lacks the first's winner."""
    if not series.result.search or series.compared_sizes:
        return False
    if series.is_tuned and other[0].result.search:
        return False
    return any(one.compared_sizes for one in own if one.result.op == series.result.op)
