"""The search on launches whose true speed is known, and the axes that it chooses."""

import math
from statistics import fmean

import numpy as np
import pytest

from netcfg.host.snapshot import Device, Gpu, Host, Port
from netcfg.nccl.versions import parse_version
from netcfg.render.search import search_report
from netcfg.results.model import Traffic
from netcfg.sweep.checks import check_launches
from netcfg.sweep.search.failures import draw_causes
from netcfg.sweep.search.regression import Terms
from netcfg.sweep.search.space import built_in_axes, choice_of, given_axes, settings_of
from tests.support.simulated_search import AXES, Cluster, Landscape, answer_of, search
from tests.support.simulated_sweep import QPS, start

NEW, OLD = parse_version("2.30.7"), parse_version("2.16.5")
HOST = Host(
    devices=[Device(f"mlx5_{n}", [Port(1, "ACTIVE")]) for n in range(2)],
    gpus=[Gpu(0, "NVIDIA H100 80GB HBM3")],
)
TWO_OPS = [Traffic("all_gather", 1024, 1), Traffic("all_reduce", 1024, 1)]


def two_effects(choice):
    return -0.2 * (choice[0] == 3) - 0.15 * (choice[4] == 1) + 0.3 * (choice[2] == 2)


def test_most_of_the_possible_gain_is_found_within_the_budget():
    shares = []
    for seed in range(100, 106):
        landscape = Landscape(seed)
        cluster = Cluster(landscape.log_time, seed)
        shares.append(landscape.share_of_gain(answer_of(search(cluster, 60, seed))))
        assert cluster.launches <= 60
    assert fmean(shares) > 0.8


def test_a_steady_drift_is_not_taken_for_a_gain():
    result = search(Cluster(two_effects, 0, noise=0.01, trend=-0.01))
    assert answer_of(result) == (3, 0, 0, 0, 1, 0, 0)
    assert result.verdict.confirmed.low < math.exp(0.35) < result.verdict.confirmed.high


def test_a_gain_that_fresh_launches_refute_is_not_shown_as_chosen():
    points = search(Cluster(two_effects, 0, noise=0.01)).all_points()
    searching = sum(len(point.launches) for point in points)
    cluster = Cluster(lambda c: two_effects(c) * (cluster.launches <= searching), 0, noise=0.01)
    result = search(cluster)
    assert result.search.candidate
    assert result.verdict.best is None
    shown = " ".join(search_report(result).split())
    assert "? means not confirmed" in shown
    assert "*" not in shown


def test_it_ends_when_every_change_fails_and_calls_none_of_them_slow():
    cluster = Cluster(lambda choice: math.inf if any(choice) else 0, 0)
    result = search(cluster, 1000)
    assert cluster.launches < 100
    assert len(result.search.values_ruled_out) == sum(len(axis.values) for axis in AXES)
    assert "no change could be measured" in result.verdict.reason
    assert "failed or gave wrong data: VARIABLE_0=1" in result.verdict.reason


def test_it_ends_early_when_nothing_is_left_to_gain():
    cluster = Cluster(lambda choice: 0, 0, noise=0.01)
    result = search(cluster, 1000)
    assert cluster.launches < 60
    assert result.verdict.reason.startswith("Keep the current settings")


def test_a_gain_that_vanishes_on_fresh_launches_is_no_winner():
    class Fading(Cluster):
        def __call__(self, step):
            if step.action == "confirming":
                self.log_time = lambda choice: 0
            return super().__call__(step)

    verdict = search(Fading(two_effects, 0, noise=0.02)).verdict
    assert verdict.best is None
    assert "looked faster" in verdict.reason


def test_a_value_that_fails_is_soon_avoided_and_is_only_a_warning():
    result = search(Cluster(lambda c: math.inf if c[1] == 2 else two_effects(c), 0, noise=0.02))
    failures = [run for point in result.points for run in point.launches if run.status != "ok"]
    assert 1 <= len(failures) <= 4
    assert answer_of(result) == (3, 0, 0, 0, 1, 0, 0)
    (finding,) = check_launches(result)
    assert (finding.id, finding.severity) == ("search-launch-failed", "warning")
    assert "VARIABLE_1=2" in finding.message


def test_a_failure_with_a_known_cause_does_not_count_against_its_other_values():
    terms, random = Terms([2, 2, 3, 3]), np.random.default_rng(0)
    with_the_broken_value = [(1, 1, 0, 0), (1, 0, 1, 1), (1, 0, 2, 2), (1, 0, 0, 1)]
    failed = [*with_the_broken_value, (0, 1, 1, 2)]
    worked = [(0, 0, 0, 0), (0, 0, 1, 1), (0, 0, 2, 2)]
    blame = np.diag(np.mean([draw_causes(terms, failed, worked, random) for _ in range(400)], 0))
    assert blame[terms.row(0, 1)] > 0.95
    assert blame[terms.row(1, 1)] < 0.9  # So it is soon tried again.


@pytest.mark.parametrize("launches", [1, 2, 5, 9])
def test_a_budget_too_small_to_confirm_names_no_winner(launches):
    cluster = Cluster(two_effects, 0, noise=0.01)
    verdict = search(cluster, launches).verdict
    assert cluster.launches <= launches
    assert verdict.best is None
    assert "--budget" in verdict.reason


def test_a_failed_baseline_ends_the_search():
    cluster = Cluster(lambda choice: math.inf, 0)
    assert "baseline failed" in search(cluster).verdict.reason
    assert cluster.launches == 1


def values_of(axes):
    return {(axis.name, axis.op): axis.values for axis in axes}


def test_built_in_axes_leave_the_fabric_alone_and_never_force_ll128():
    axes = values_of(built_in_axes(start().plan, HOST, NEW, {QPS: "0x8"}))
    assert axes[QPS, None] == ["1", "2", "4", "16"]
    assert axes["NCCL_ALGO", "all_reduce"] == ["ring", "tree", "nvlstree"]
    assert axes["NCCL_PROTO", "all_reduce"] == ["simple", "^ll128"]
    assert not [name for name, _ in axes if name.endswith(("_TC", "_SL", "_INDEX", "_TIMEOUT"))]


def test_built_in_axes_follow_the_version_the_host_and_the_settings():
    settings = {"NCCL_PROTO": "Simple", "NCCL_MAX_NCHANNELS": "8"}
    assert values_of(built_in_axes(start(nodes=1).plan, Host(), OLD, settings)) == {
        ("NCCL_ALGO", None): ["ring", "tree"],
        ("NCCL_MIN_NCHANNELS", None): ["4", "8"],
        ("NCCL_BUFFSIZE", None): ["2097152", "8388608", "16777216"],
    }


def test_each_collective_of_a_workload_gets_its_own_algorithm():
    plan, before = start(workload=TWO_OPS).plan, {"NCCL_ALGO": "Ring"}
    axes = given_axes({"NCCL_ALGO": ["Ring", "Tree", "PAT"]}, plan, NEW, before)
    settings = settings_of(axes, (1, 1), before)
    assert settings == {"NCCL_ALGO": "Ring;allgather:pat;allreduce:tree"}
    assert choice_of(axes, settings) == (1, 1)
    assert choice_of(axes, settings_of(axes, (0, 1), before)) == (0, 1)


def test_a_fast_value_that_gave_wrong_data_once_never_wins():
    class CorruptsOnce(Cluster):
        seen = 0

        def __call__(self, step):
            launch = super().__call__(step)
            if step.point.settings.get("VARIABLE_0") == "3":
                self.seen += 1
                if self.seen == 1:
                    launch.samples[0].wrong, launch.status = 1, "1 wrong element"
            return launch

    cluster = CorruptsOnce(two_effects, 0, noise=0.02)
    assert answer_of(search(cluster))[0] != 3
    assert cluster.seen == 1
