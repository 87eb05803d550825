"""Slow ranks, on simulated dumps and on recorded ones."""

import random

import pytest

from netcfg.diagnose.diagnosis import diagnose_files
from tests.support import DATA, netcfg
from tests.support.made_dumps import MadeJob, backends, problems

CLOCKS = {
    "one clock": {},
    "a host is seconds ahead": {4: 5, 5: 5, 6: 5, 7: 5},
    "a host is a little ahead": {4: 0.03, 5: 0.03, 6: 0.03, 7: 0.03},
    "a host is behind": {0: -0.25, 1: -0.25, 2: -0.25, 3: -0.25},
}


@backends
@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("clocks", CLOCKS)
@pytest.mark.parametrize("culprit", [None, 0, 4, 7])
def test_a_rank_a_tenth_of_a_step_late_whatever_the_clocks(
    tmp_path, backend, flat, clocks, culprit
):
    job = MadeJob(8, backend=backend).steps(40, late={culprit: 0.01}, flat=flat)
    job.write(tmp_path, ahead_s=CLOCKS[clocks])
    assert problems(tmp_path) == ([] if culprit is None else [("straggler", culprit)])


@backends
@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_clock_for_each_rank_makes_no_straggler(tmp_path, backend, flat, seed):
    draw = random.Random(seed)
    clocks = {rank: draw.uniform(-3, 3) for rank in range(4)}
    job = MadeJob(4, backend=backend, seed=seed).steps(40, flat=flat)
    assert problems(job.write(tmp_path, ahead_s=clocks)) == []


@backends
@pytest.mark.parametrize("clocks", [{}, {0: -2, 1: 3, 2: 0.7, 3: -9}])
def test_the_cost_of_a_straggler_is_counted_once(tmp_path, backend, clocks):
    job = MadeJob(4, backend=backend)
    for _ in range(40):
        job.work(0.1, late={2: 0.05})
        job.call(job.world, size=1)
        job.call(job.world, size=2)
    (found,) = diagnose_files([str(job.write(tmp_path, ahead_s=clocks))]).findings
    assert found.ranks == (2,)
    assert float(found.message.split("about ")[1].split(" ms")[0]) == pytest.approx(50, abs=3)


@backends
def test_a_straggler_among_queued_gradient_buckets(tmp_path, backend):
    job = MadeJob(4, backend=backend)
    for _ in range(40):
        job.work(0.1, late={1: 0.03})
        for bucket in range(1, 5):
            job.work(0.005)
            job.call(job.world, queued=bucket < 4, size=bucket)
    (found,) = diagnose_files([str(job.write(tmp_path))]).findings
    assert found.ranks == (1,)
    assert float(found.message.split("about ")[1].split(" ms")[0]) == pytest.approx(30, abs=3)


@backends
@pytest.mark.parametrize("culprit", [None, 1])
def test_a_tenth_of_a_step_where_all_buckets_are_alike(tmp_path, backend, culprit):
    job = MadeJob(4, backend=backend)
    for _ in range(30):
        job.work(0.2, late={culprit: 0.02})
        for bucket in range(4):
            job.work(0.001)
            job.call(job.world, queued=bucket < 3)
    assert problems(job.write(tmp_path)) == ([("straggler", culprit)] if culprit else [])


@pytest.mark.parametrize("queues_all", [False, True])
@pytest.mark.parametrize("size", [4, 8])
def test_chance_does_not_hide_a_rank_that_is_late_to_queued_calls(tmp_path, size, queues_all):
    for seed in range(64):
        job, culprit = MadeJob(size, seed=seed), seed % size
        for _ in range(30):
            job.work(0.5, late={culprit: 0.05})
            for group in job.tensor * 2:
                job.call(group, queued=queues_all)
            for bucket in (100, 200, 300):
                job.work(0.01)
                for group in job.data:
                    job.call(group, queued=queues_all or bucket < 300, size=bucket)
            if queues_all:
                job.call(job.world)
        assert problems(job.write(tmp_path)) == [("straggler", culprit)], seed


@pytest.mark.parametrize("steps", range(36, 60, 3))
def test_calls_at_start_up_do_not_lengthen_the_step(tmp_path, steps):
    job = MadeJob(2, width=1)
    for size in (1, 2, 3, 256, 4, 5):
        job.call(job.world, size=size)
    (found,) = diagnosis_of(job.steps(steps, late={1: 0.03}, flat=True), tmp_path).findings
    assert float(found.message.split("about ")[1].split(" ms")[0]) == pytest.approx(30, abs=3)


def noisy_buckets(steps, late_s, noise_s, buckets=4, seed=0):
    job, draw = MadeJob(4, seed=seed), random.Random(seed)
    for _ in range(steps):
        job.work(0.2, late={r: draw.uniform(0, noise_s) + late_s * (r == 1) for r in job.world})
        for bucket in range(buckets):
            job.work(0.001)
            job.call(job.world, queued=bucket < buckets - 1)
    return job


@pytest.mark.parametrize("buckets", [2, 4, 25])
def test_alike_buckets_are_not_counted_as_steps(tmp_path, buckets):
    noisy_buckets(10, 0, 0, buckets).write(tmp_path)
    waits = diagnose_files([str(tmp_path)]).waits
    assert "In only 9 steps" in waits.checked
    assert not waits.slow_ranks_ruled_out


@pytest.mark.parametrize("seed", range(10))
def test_a_late_rank_that_noise_hides_is_not_cleared_and_more_steps_name_it(tmp_path, seed):
    diagnosis = diagnose_files([str(noisy_buckets(20, 0.035, 0.15, seed=seed).write(tmp_path))])
    assert not diagnosis.waits.slow_ranks_ruled_out
    assert problems(noisy_buckets(400, 0.035, 0.15, seed=seed).write(tmp_path)) == [
        ("straggler", 1)
    ]


def test_a_noisy_healthy_job_is_cleared_only_after_enough_steps(tmp_path):
    said = " ".join(netcfg("diagnose", noisy_buckets(20, 0, 0.2).write(tmp_path)).stdout.split())
    assert "cannot be told from noise" in said
    assert "No rank holds" not in said
    said = netcfg("diagnose", noisy_buckets(400, 0, 0.2).write(tmp_path), "--strict").stdout
    assert "No rank holds the others up" in said


def test_a_checkpoint_now_and_then_is_no_straggler_but_turning_slow_is(tmp_path):
    job = MadeJob(4)
    for _ in range(3):
        job.steps(20).steps(1, late={0: 5})
    assert problems(job.write(tmp_path)) == []
    assert problems(job.steps(70, late={3: 0.03}).write(tmp_path)) == [("straggler", 3)]


@pytest.mark.parametrize("steps", [3, 5, 8, 20])
def test_a_few_of_the_schedulers_time_slices_make_no_straggler(tmp_path, steps):
    MadeJob(4).steps(steps, seconds=0.02, late={1: 0.004}).write(tmp_path)
    assert problems(tmp_path) == []


@pytest.mark.parametrize("steps", [5, 6, 8, 12])
def test_chance_makes_no_straggler_in_a_short_noisy_job(tmp_path, steps):
    for seed in range(25):
        job, draw = MadeJob(4, seed=seed), random.Random(seed)
        for _ in range(steps):
            job.steps(1, seconds=1, late={rank: draw.choice([0, 0.2]) for rank in job.world})
        assert problems(job.write(tmp_path)) == []


def test_a_few_steps_show_a_regular_delay_but_clear_nobody_of_a_small_one(tmp_path):
    MadeJob(4).steps(6, seconds=1, late={2: 0.5}).write(tmp_path)
    assert problems(tmp_path) == [("straggler", 2)]
    MadeJob(4).steps(6).write(tmp_path)
    assert "In only 5 steps" in diagnose_files([str(tmp_path)]).waits.checked


@pytest.mark.parametrize(
    ("job", "expected"),
    [("healthy", []), ("rank-1-late", [("straggler", 1)]), ("ddp-rank-2-late", [("straggler", 2)])],
)
def test_real_jobs_on_overloaded_cores(job, expected):
    assert problems(DATA / "dumps" / job) == expected


def diagnosis_of(job, folder, **options):
    return diagnose_files([str(job.write(folder, **options))])


@backends
def test_a_tensor_group_that_is_slow_together_is_named(tmp_path, backend):
    job = MadeJob(8, backend=backend).steps(40, late={2: 0.03, 3: 0.03})
    (found,) = diagnosis_of(job, tmp_path).findings
    assert (found.severity, found.ranks) == ("warning", (2, 3))
    assert float(found.message.split("about ")[1].split(" ms")[0]) == pytest.approx(30, abs=3)


@pytest.mark.parametrize(("steps", "slow_steps"), [(200, 40), (600, 28)])
def test_a_rank_that_turned_slow_lately_is_named(tmp_path, steps, slow_steps):
    job = MadeJob(4).steps(steps - slow_steps).steps(slow_steps, late={2: 0.1})
    (found,) = diagnosis_of(job, tmp_path).findings
    assert (found.severity, found.ranks) == ("warning", (2,))
    assert "(50%), in the latest steps" in found.message or "(49%), in the latest" in found.message


def test_a_rank_that_was_slow_earlier_is_not_cleared(tmp_path):
    diagnosis = diagnosis_of(MadeJob(4).steps(90, late={2: 0.3}).steps(110), tmp_path)
    assert [found.ranks for found in diagnosis.findings] == [(2,)]
    assert not diagnosis.waits.slow_ranks_ruled_out


@pytest.mark.parametrize("every", [10, 30])
@pytest.mark.parametrize("with_barrier", [False, True])
def test_regular_checkpoints_are_told_as_such(tmp_path, with_barrier, every):
    job = MadeJob(4)
    for _ in range(20):
        job.steps(every, flat=True).work(0, late={0: 3})
        job.call(job.world, **({"name": "barrier", "size": 1} if with_barrier else {}))
    (found,) = diagnosis_of(job, tmp_path).findings
    assert found.severity == "info"
    assert "20 long waits for rank 0, of about 3 s each" in found.message


@pytest.mark.parametrize("step_s", [0.01, 0.025])
def test_short_delays_in_few_steps_are_not_cleared(tmp_path, step_s):
    job = MadeJob(4)
    for _ in range(30):
        job.steps(11, step_s, flat=True).steps(1, step_s, late={1: 0.09}, flat=True)
    waits = diagnosis_of(job, tmp_path).waits
    assert not waits.slow_ranks_ruled_out
    assert "rank 1 could cost" in waits.checked


@backends
@pytest.mark.parametrize("every", [2, 5, 10, 25])
@pytest.mark.parametrize("late_s", [0, 0.01, 0.03])
def test_a_job_that_waits_only_every_few_steps(tmp_path, backend, every, late_s):
    job, draw = MadeJob(4, backend=backend), random.Random(0)
    for step in range(1, 301):
        job.work(0.1, late={r: draw.uniform(0, 0.02) + late_s * (r == 1) for r in job.world})
        job.call(job.world, queued=True)
        if step % every == 0:
            job.call(job.world, size=1)
    assert problems(job.write(tmp_path)) == [("straggler", 1)] * bool(late_s)


def test_a_rank_that_is_late_in_every_fifth_step_is_named(tmp_path):
    job = MadeJob(4)
    for _ in range(40):
        job.steps(4).steps(1, late={1: 0.1})
    assert problems(job.write(tmp_path)) == [("straggler", 1)]


@pytest.mark.parametrize(("calls", "named"), [(100, True), (600, False)])
def test_long_steps_end_at_their_large_reduction(tmp_path, calls, named):
    job = MadeJob(2, width=1)
    for _ in range(12):
        job.work(0, late={1: 0.3})
        for _ in range(calls):
            job.work(0.002)
            job.call(job.world)
        job.call(job.world, size=10**6)
    diagnosis = diagnosis_of(job, tmp_path)
    assert [found.ranks for found in diagnosis.findings] == [(1,)] * named
    assert named or "Raise TORCH_FR_BUFFER_SIZE" in diagnosis.waits.checked


def test_a_job_in_which_most_ranks_are_slow_is_not_cleared(tmp_path):
    job = MadeJob(4).steps(40, late=dict.fromkeys([0, 1, 3], 0.05), flat=True)
    waits = diagnosis_of(job, tmp_path).waits
    assert not waits.slow_ranks_ruled_out
    assert "rank 2 waits for most of the others for 3" in waits.checked


def test_many_tiny_delays_are_not_cleared(tmp_path):
    job = MadeJob(4).steps(600, seconds=0.005, late={2: 0.0015}, flat=True)
    assert "rank 2 could cost up to 2" in diagnosis_of(job, tmp_path).waits.checked


@backends
def test_lateness_after_a_receive_blames_nobody_and_clears_nobody(tmp_path, backend):
    job = MadeJob(2, width=1, backend=backend)
    job.unrecorded_sends = backend == "gloo"
    for _ in range(40):
        if backend == "nccl":
            job.enter([0], job.world, name="recv 0<-1", done=1)
            job.enter([1], job.world, name="send 1->0", done=1)
        job.steps(1, late={0: 0.05}, flat=True)
    diagnosis = diagnosis_of(job, tmp_path)
    assert (diagnosis.findings, diagnosis.waits.slow_ranks_ruled_out) == ([], False)
    assert "rank 0 is late for 3" in diagnosis.waits.checked
