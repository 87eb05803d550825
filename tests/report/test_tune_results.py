"""Results of `netcfg tune`, whose rows may be of several collectives."""

import pytest

from netcfg.results.model import Confirmation, Launch, Point, Sample, Search, Traffic
from netcfg.results.store import save_result
from netcfg.results.summary import summarise
from tests.support import finding_ids, netcfg_json
from tests.support.simulated_sweep import QPS, SIZE, start

MIB = 1024**2
ROWS = [
    Traffic("all_gather", 64 * MIB, 1),
    Traffic("all_to_all", 256 * MIB, 1),
    Traffic("reduce_scatter", 64 * MIB, 1),
]


def save_search(path, times_us, tried_us):
    def launches(times):
        samples = [Sample(row.bytes, [time], 0) for row, time in zip(ROWS, times, strict=True)]
        return [Launch(samples=samples)]

    result = start(combinations=[], workload=ROWS, sizes=[row.bytes for row in ROWS])
    result.search, result.complete = Search(budget_s=60), True
    result.baseline.launches = launches(times_us)
    result.points = [Point(settings={QPS: "1"}, launches=launches([tried_us] * 3))]
    summarise(result)
    save_result(result, path)


def test_collectives_of_one_size_are_compared_apart_and_tried_settings_are_not(tmp_path):
    save_search(tmp_path / "a.json", [1000, 40000, 1000], tried_us=1000)
    save_search(tmp_path / "b.json", [2000, 40000, 1000], tried_us=90000)
    limits = ("--max-regression", 10, "--min-busbw", 5)
    report = netcfg_json("report", "a.json", "b.json", *limits, cwd=tmp_path, expect=1)
    ratios = {one["op"]: round(one["largest_size"]["ratio"], 2) for one in report["comparisons"]}
    assert ratios == {"all_gather": 0.5, "all_to_all": 1, "reduce_scatter": 1}
    assert finding_ids(report, "error", "warning") == ["bandwidth-regression"]


def measured(settings, time_us):
    samples = ([Sample(SIZE, [time_us * factor], 0)] for factor in (0.99, 1, 1.01))
    return Point(settings=settings, launches=[Launch(samples=one) for one in samples])


def save_run(path, queue_pairs, time_us, winner=None):
    """A bench of one point, or with `winner`, its queue pairs and time, a search."""
    result = start(combinations=[], environment={QPS: queue_pairs})
    result.baseline, result.complete = measured({}, time_us), True
    if winner:
        result.search, result.verdict.best = Search(budget_s=60), {QPS: winner[0]}
        candidate = measured(result.verdict.best, winner[1])
        result.confirmation = Confirmation(candidate, measured({}, time_us))
    summarise(result)
    save_result(result, path)


TUNED = ("8", 1000, ("2", 600))


@pytest.mark.parametrize(
    ("before", "after", "ratios", "changes"),
    [
        (TUNED, ("2", 800), [0.75], []),
        (TUNED, ("2", 600), [1], []),
        (TUNED, ("8", 1000), [1], []),
        (("2", 600), TUNED, [1], []),
        (("8", 1000), TUNED, [1], []),
        (TUNED, ("8", 1000, ("4", 800)), [1, 0.75], [("2", "4")]),
        (TUNED, ("2", 600, ("4", 500)), [1, 1.2], [("2", "4")]),
    ],
)
def test_a_winner_stands_against_its_saved_profile_or_the_next_winner(
    tmp_path, before, after, ratios, changes
):
    save_run(tmp_path / "a.json", *before)
    save_run(tmp_path / "b.json", *after)
    gate, fell = ("--max-regression", 10, "--strict"), int(min(ratios) < 1)
    report = netcfg_json("report", "a.json", "b.json", *gate, cwd=tmp_path, expect=fell)
    assert [round(one["all_sizes"]["ratio"], 2) for one in report["comparisons"]] == ratios
    assert [(one["before"], one["after"]) for one in report["changes"]] == changes


@pytest.mark.parametrize(("profile", "ratio"), [("team.yaml", 0.6), (None, 1)])
def test_the_profile_tells_the_winner_where_bench_does_not_store_its_variable(
    tmp_path, profile, ratio
):
    search, bench = (start(combinations=[], environment=own) for own in ({"MINE": "1"}, {}))
    search.search, search.verdict.best = Search(budget_s=60), {"MINE": "2"}
    search.confirmation = Confirmation(measured({"MINE": "2"}, 600), measured({}, 1000))
    bench.profile = profile
    for result, name in ((search, "a.json"), (bench, "b.json")):
        result.baseline, result.complete = measured({}, 1000), True
        summarise(result)
        save_result(result, tmp_path / name)
    report = netcfg_json("report", "a.json", "b.json", cwd=tmp_path)
    assert [round(one["all_sizes"]["ratio"], 2) for one in report["comparisons"]] == [ratio]
    assert report["changes"] == []
