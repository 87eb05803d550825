"""The parts of a trial that need no job: its arguments, its arithmetic and its file."""

import json
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netcfg.engines.mpi.records import MARK
from netcfg.errors import NetcfgError
from netcfg.host import system
from netcfg.process import Ended
from netcfg.render.plots import picture
from netcfg.render.trial_plot import trial_figure
from netcfg.results.trial import TrialRun, decode_trial_result
from netcfg.trial.faults import seeded_plans
from netcfg.trial.judge import judge
from netcfg.trial.process_faults import check_memory
from netcfg.trial.ranks import checkpoints
from netcfg.trial.ranks.plan import Fault, TrialPlan
from netcfg.trial.ranks.torch_group import choose_gpu
from tests.support import DATA, netcfg, widest_line
from tests.support.trials import patched_python

LINK = "--fault link:2s --cut true --repair true"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--fault explode", "is not a fault"),
        ("--fault kill:-1@3", "is not a fault"),
        ("--fault kill:4@3", "the ranks are 0 to 3"),
        ("--fault kill:1@30", "the steps are 0 to 29"),
        ("--fault kill:1@3 --fault freeze:1@9", "same rank"),
        ("--fault kill:1@recovery", "no recovery to interrupt"),
        ("--fault kill:1@10m", "comes after the deadline"),
        ("--fault kill:1@0s", "is not a duration"),
        ("--workload fft --fault kill:node2@3", "runs on one host only"),
        ("--progress (.)", "does not apply to process faults"),
        ("--nproc 2 -- true", "does not apply to a job of your own"),
        ("--fault tear:1@3 -- true", "does not apply to a job of your own"),
        ("--progress step -- true", "has no group"),
        ("--loss ( -- true", "not a regular expression"),
        ("--checkpoint-time 3s -- true", "Add --mtbf"),
        ("-- no-such-launcher train.py", "Cannot start no-such-launcher"),
        ("--fault tear:1@9", "--recover checkpoint"),
        ("--nproc 1", "none to go on"),
        ("--nproc 2 --fault kill:0@3 --fault kill:1@3", "none to go on"),
        ("--engine joblib", "needs ULFM"),
        ("--launcher-arg '--tag", "cannot be split"),
        ("--watchdog soon", "is not a duration"),
        ("--plot timeline.gif", ".png or .svg"),
        ("--timeout 14", "does not apply to process faults"),
        ("--fault link:2s", "needs both --cut and --repair"),
        ("--fault link:2s --cut true", "needs both --cut and --repair"),
        ("--fault link --cut true --repair true", "as in link:2s"),
        (f"{LINK} --fault kill:1@3", "cannot be mixed"),
        (f"{LINK} --timeout 0,14", "--timeout 0 cannot be rehearsed"),
        (f"{LINK} --workload fft", "does not apply to a link fault"),
    ],
)
def test_bad_arguments_exit_2_before_anything_starts(tmp_path, line, cause):
    assert cause in netcfg("trial", *line.split(), cwd=tmp_path, expect=2).stderr
    assert not list(tmp_path.iterdir())


@given(
    seed=st.integers(0, 2**32),
    count=st.integers(1, 3),
    steps=st.integers(1, 50),
    recover=st.sampled_from(["shrink", "checkpoint", "respawn"]),
)
def test_a_seed_always_draws_the_same_valid_faults(seed, count, steps, recover):
    plan = TrialPlan(seed=seed, steps=steps, recover=recover)
    (drawn,) = seeded_plans(plan, ["random"] * count, 1)
    assert len({fault.target for fault in drawn.faults}) == count
    assert seeded_plans(plan, ["random"] * count, 1) == [drawn]
    assert seeded_plans(plan, list(map(str, drawn.faults)), 1) == [drawn]


def judged(events, faults, log=()):
    lines = [
        f"[job,{rank}]<stdout>: {MARK}"
        + json.dumps({"time": time, "kind": kind, "rank": rank, "generation": generation, **facts})
        for time, kind, rank, generation, facts in events
    ]
    return judge(TrialPlan(nproc=3, steps=5, faults=faults), Ended(0, lines, list(log)))


CHECK = {"verification": {"answer": "", "reference": "", "error": 0, "tolerance": 0}}
RECOVERY = [
    *[(100, "rebuilt", rank, 0, {"ranks": 3}) for rank in range(3)],
    (101, "fault", 1, 0, {"detail": "kill:1@4", "steps_done": 4}),
    (102, "detected", 0, 0, {"steps_done": 4}),
    (103, "detected", 2, 0, {"steps_done": 3}),
    (106, "shrunk", 2, 1, {}),
    (104, "shrunk", 0, 1, {}),
    *[(110 - rank, "rebuilt", rank, 1, {"ranks": 2, "steps_done": 1}) for rank in (0, 2)],
    *[(113 + rank, "step", rank, 1, {"steps_done": 2}) for rank in (0, 2)],
    *[(120, "finished", rank, 1, CHECK) for rank in (0, 2)],
]


def test_each_phase_ends_with_its_slowest_rank():
    run = judged(RECOVERY, [Fault("kill", 1, 4)])
    (one,) = run.recoveries
    assert (one.detect_s, one.shrink_s, one.rebuild_s, one.first_step_s) == (2, 3, 4, 5)
    assert (run.downtime_s, run.steps_lost, run.verified) == (14, 3, True)


def test_a_missing_record_or_a_fault_that_never_came_is_no_recovery():
    assert "only 1 of 2 ranks finished" in judged(RECOVERY[:-1], [Fault("kill", 1, 4)]).failure
    assert judged(RECOVERY, [Fault("kill", 2, 4)]).failure == "kill:2@4 never took place"


@pytest.mark.parametrize("error", [1e-3, None])
def test_one_wrong_rank_fails_the_verification(error):
    wrong = {"verification": CHECK["verification"] | {"error": error}}
    run = judged([*RECOVERY[:-1], (120, "finished", 2, 1, wrong)], [Fault("kill", 1, 4)])
    assert (run.recovered, run.verified) == (True, False)


def test_a_checkpoint_with_one_changed_byte_is_passed_over(tmp_path):
    for steps_done in (1, 2, 3):
        checkpoints.save(tmp_path, checkpoints.Progress(steps_done, np.full(1000, steps_done)))
    _, newest = sorted(tmp_path.iterdir())
    content = bytearray(newest.read_bytes())
    content[len(content) // 2] ^= 1
    newest.write_bytes(content)
    steps_done, state = checkpoints.load_newest(tmp_path)
    assert (steps_done, set(state)) == (2, {2})


@pytest.mark.parametrize(
    ("seats", "gpus"),
    [
        ([("a", 2, None), ("a", 2, None), ("b", 2, None)], [0, 1, 0]),
        ([("a", 4, None), ("a", 4, 1), ("a", 4, None), ("a", 4, 3)], [0, 1, 2, 3]),
        ([("a", 1, None), ("a", 1, None), ("b", 8, None)], [None, None, None]),
    ],
)
def test_survivors_keep_their_gpus_and_replacements_take_the_free_ones(seats, gpus):
    assert [choose_gpu(seats, rank) for rank in range(len(seats))] == gpus


@pytest.mark.parametrize(
    ("transport", "fabric", "variable", "could"),
    [
        ("gloo", True, "NCCL_IB_TIMEOUT", False),
        ("gloo", False, "OMP_NUM_THREADS", True),
        ("nccl", False, "NCCL_IB_TIMEOUT", False),
        ("nccl", False, "NCCL_ALGO", True),
        ("nccl", True, "NCCL_IB_TIMEOUT", True),
    ],
)
def test_which_variables_could_have_affected_a_recovery(transport, fabric, variable, could):
    outcome = {"engine": "ulfm", "recovered": True, "verified": True, "survivors": 3}
    run = TrialRun(**outcome, transport=transport, may_use_fabric=fabric)
    assert run.could_depend_on(variable) is could


@pytest.mark.parametrize("name", ["trial-v1.json", "link-trial-v1.json"])
def test_version_1_files_open_whole_and_can_be_shown(name):
    stored = (DATA / "formats" / name).read_text()
    result = decode_trial_result(stored, name)
    assert json.loads(msgspec.json.encode(result)) == json.loads(stored)
    assert widest_line(netcfg("report", DATA / "formats" / name).stdout) <= 80
    assert picture(lambda: trial_figure(result), "png").startswith(b"\x89PNG")


def test_tensorflow_is_an_extra_and_the_error_says_how_to_install_it(tmp_path):
    env = patched_python(tmp_path, "import sys; sys.modules['tensorflow'] = None")
    refusal = netcfg("trial", "--workload", "tensorflow", env=env, cwd=tmp_path, expect=2)
    assert "pip install 'tensorflow>=2.16'" in refusal.stderr


@pytest.mark.parametrize(
    "files",
    [
        {"/proc/self/cgroup": "0::/", "/sys/fs/cgroup/memory.max": 2**28},
        {"/proc/self/cgroup": "0::/job/step", "/sys/fs/cgroup/job/memory.max": 2**28},
        {
            "/proc/self/cgroup": "5:cpu:/\n4:memory:/slurm/job",
            "/sys/fs/cgroup/memory/slurm/memory.limit_in_bytes": 2**28,
        },
    ],
)
def test_ranks_must_fit_the_memory_limit_of_the_cgroup(monkeypatch, files):
    monkeypatch.setattr(system, "read", lambda path: str(files.get(str(Path(path)), "max")))
    check_memory(TrialPlan(workload="fft", nproc=2))
    with pytest.raises(NetcfgError, match="only 256 MiB"):
        check_memory(TrialPlan(workload="fft", nproc=3))


def test_a_crash_inside_open_mpis_shrink_is_named():
    log = ["[node1:00052] [11] /lib/libmpi.so.40(MPIX_Comm_shrink+0x5c)[0x7f8e1c4b7f6c]"]
    assert "Open MPI crashed while shrinking" in judged(RECOVERY[:6], [], log).failure
