"""Process faults in real mpiexec jobs."""

import json
import signal

import psutil
import pytest

from tests.support import finding_ids, netcfg, widest_line
from tests.support.nodes import wait_until
from tests.support.trials import at_step, patched_python, processes_of, running_trial, trial

PHASES = ("detect_s", "shrink_s", "rebuild_s", "first_step_s")

SKIP_A_STEP_IN_RECOVERY = """
import sys
if "netcfg.trial.ranks.main" in " ".join(sys.orig_argv):
    from netcfg.trial.ranks import checkpoints
    load = checkpoints.load_newest
    checkpoints.load_newest = lambda folder: (saved := load(folder))._replace(
        steps_done=saved.steps_done + 1
    )
"""

# As CUDA's start-up does: holds the GIL, and uses no CPU.
PAUSE = "__import__('ctypes').PyDLL(None).sleep(2)"

AT_START_UP = """
import os, sys
if "netcfg.trial.ranks.main" in " ".join(sys.orig_argv) and os.environ["PMIX_RANK"] == "2":
    from netcfg.trial.workloads.montecarlo import MonteCarlo
    original = MonteCarlo.{0}
    MonteCarlo.{0} = lambda *arguments: ({1}, original(*arguments))[1]
"""

# As on a GPU: the collective never fails by itself, and returns nonsense once a rank aborts it.
ABORTED_COLLECTIVE = """
import sys, threading
if "netcfg.trial.ranks.main" in " ".join(sys.orig_argv):
    from netcfg.trial.ranks import torch_group
    from netcfg.trial.workloads import train
    aborted = threading.Event()
    descend, open_group = train.Train.descend, torch_group.TorchGroup.open
    def open_as_nccl(self, comm):
        open_group(self, comm)
        self.backend = "nccl"
    def block(self, model, index, state, rank, ranks):
        if (index, ranks) == (10, 2):
            return state * aborted.wait({}) * 0
        return descend(self, model, index, state, rank, ranks)
    torch_group._abort_nccl = aborted.set
    torch_group.TorchGroup.open, train.Train.descend = open_as_nccl, block
"""


def good_run(folder, line, survivors, **options):
    document = trial(folder, line, **options)
    (run,) = document["runs"]
    assert (run["engine"], run["recovered"], run["verified"]) == ("ulfm", True, True)
    assert (run["survivors"], finding_ids(document)) == (survivors, [])
    return run


def test_by_default_ddp_goes_on_with_three_ranks_and_the_same_weights(tmp_path):
    run = good_run(tmp_path, "", survivors=3, env={"PATH": "/usr/bin:/bin"})
    assert (run["workload"], run["transport"], run["faults"]) == ("train", "gloo", ["kill:1@10"])
    assert run["steps"] >= 20
    (recovery,) = run["recoveries"]
    assert all(recovery[phase] > 0 for phase in PHASES)
    assert sum(map(recovery.get, PHASES)) == pytest.approx(run["downtime_s"], abs=1e-5)
    assert run["steps_lost"] == 0
    assert [(chunk["rank"], chunk["size"]) for chunk in run["chunks_after"]] == [
        (0, 80),
        (2, 80),
        (3, 80),
    ]
    (stored,) = (tmp_path / "netcfg-results").iterdir()
    assert json.loads(stored.read_text())["runs"] == [run]


def test_ddp_replaces_rank_0_and_another_that_dies_during_the_recovery(tmp_path):
    line = "--nproc 3 --recover respawn --fault kill:0@4 --fault kill:2@recovery"
    run = good_run(tmp_path, line, survivors=3)
    assert [one["faults"] for one in run["recoveries"]] == [["kill:0@4", "kill:2@recovery"]]
    assert run["chunks_after"] == run["chunks_before"]


@pytest.mark.parametrize("wait_s", [None, 0], ids=["by this rank", "by a better informed one"])
def test_the_result_of_an_aborted_collective_is_dropped(tmp_path, wait_s):
    env = patched_python(tmp_path, ABORTED_COLLECTIVE.format(wait_s))
    good_run(tmp_path, "--nproc 2", survivors=1, env=env)


@pytest.mark.parametrize(
    ("line", "survivors", "outages"),
    [
        ("--workload fft --fault kill:0@0", 3, 1),
        ("--workload fft --fault kill:0@7 --fault kill:3@7", 2, 1),
        ("--workload fft --recover respawn --fault kill:2@29", 4, 1),
        ("--workload montecarlo --fault kill:1@3 --fault kill:0@recovery", 2, 1),
        ("--workload montecarlo --nproc 3 --fault kill:0@3 --fault kill:1@20", 1, 2),
        ("--workload montecarlo --recover checkpoint --fault kill:0@2", 3, 1),
    ],
)
def test_faults_are_survived(tmp_path, line, survivors, outages):
    assert len(good_run(tmp_path, line, survivors)["recoveries"]) == outages


def test_a_frozen_rank_is_found_by_its_watchdog(tmp_path):
    run = good_run(tmp_path, "--workload montecarlo --fault freeze:2@5 --watchdog 1s", 3)
    assert run["recoveries"][0]["detect_s"] > 0.9
    assert [rank for rank, phase, *_ in run["timeline"]["spans"] if phase == "frozen"] == [2]


def test_a_rank_that_computes_without_a_heartbeat_is_not_frozen(tmp_path):
    hold_the_interpreter = "comm.rank == 0 and sum(range(2 * 10**8))"
    env = at_step(tmp_path, 5, hold_the_interpreter)
    good_run(tmp_path, "--workload montecarlo --nproc 2 --watchdog 500ms", 1, env=env)


@pytest.mark.parametrize(("fault", "resumed_at"), [("kill:1@20", 16), ("tear:1@20", 8)])
def test_a_torn_checkpoint_falls_back_to_the_one_before(tmp_path, fault, resumed_at):
    run = good_run(tmp_path, f"--workload montecarlo --recover checkpoint --fault {fault}", 3)
    assert run["steps_lost"] == 20 - resumed_at


@pytest.mark.parametrize("workload", ["train", "fft", "montecarlo"])
def test_verification_fails_when_recovery_drops_a_step(tmp_path, workload):
    env = patched_python(tmp_path, SKIP_A_STEP_IN_RECOVERY)
    line = f"--workload {workload} --nproc 2 --recover checkpoint"
    document = trial(tmp_path, line, env=env, expect=1)
    (run,) = document["runs"]
    assert (run["recovered"], run["verified"]) == (True, False)
    assert run["verification"]["error"] > max(run["verification"]["tolerance"], 1e-4)
    assert finding_ids(document) == ["trial-wrong-answer"]


def test_a_job_whose_ranks_all_die_fails_whatever_mpiexec_says(tmp_path):
    env = at_step(tmp_path, 5, "os.kill(os.getpid(), signal.SIGKILL)")
    document = trial(tmp_path, "--workload montecarlo", env=env, expect=1)
    (run,) = document["runs"]
    assert (run["recovered"], run["survivors"], run["downtime_s"]) == (False, 0, None)
    assert finding_ids(document, "error") == ["trial-not-recovered"]


def test_a_death_that_was_not_planned_is_shown(tmp_path):
    crash = "comm.size == 4 and comm.rank == 3 and os.kill(os.getpid(), signal.SIGKILL)"
    env = at_step(tmp_path, 5, crash)
    document = trial(tmp_path, "--workload montecarlo", env=env)
    (run,), (finding,) = document["runs"], document["findings"]
    assert (run["verified"], run["survivors"]) == (True, 2)
    assert run["recoveries"][0]["faults"] == ["rank 3 was killed by SIGKILL (not planned)"]
    assert (finding["id"], finding["ranks"]) == ("trial-unplanned-fault", [3])


@pytest.mark.parametrize("method", ["initial_state", "join"])
def test_a_pause_at_start_up_is_not_a_freeze(tmp_path, method):
    env = patched_python(tmp_path, AT_START_UP.format(method, PAUSE))
    good_run(tmp_path, "--workload montecarlo --watchdog 500ms", 3, env=env)


def test_the_watchdog_is_named_when_it_ends_a_rank(tmp_path):
    env = at_step(tmp_path, 5, f"comm.size == 4 and comm.rank == 3 and {PAUSE.replace('2', '99')}")
    (finding,) = trial(tmp_path, "--workload montecarlo --watchdog 1s", env=env)["findings"]
    assert "Rank 3 was killed by netcfg's watchdog after 1 s" in finding["message"]
    assert "raise --watchdog" in finding["fix"]


@pytest.mark.parametrize(
    ("method", "death", "words"),
    [
        ("__init__", "os._exit(3)", "exited with code 3 at start-up"),
        ("__init__", "os.abort()", "was killed by SIGABRT at start-up"),
        ("initial_state", "1 / 0", "at start-up: ZeroDivisionError"),
    ],
)
def test_a_rank_that_dies_at_start_up_is_named_at_once(tmp_path, method, death, words):
    env = patched_python(tmp_path, AT_START_UP.format(method, death))
    message = trial(tmp_path, "--workload montecarlo", env=env, expect=1)["findings"][0]["message"]
    assert message.startswith("The trial failed before any --fault: rank 2 on ")
    assert words in message


def test_a_rank_whose_python_never_starts_is_named(tmp_path):
    env = patched_python(tmp_path, AT_START_UP.partition("    from")[0] + "    os._exit(9)")
    (run,) = trial(tmp_path, "--workload montecarlo", env=env, expect=1)["runs"]
    assert run["failure"] == "rank 2 never started"


@pytest.mark.parametrize("engine", ["ulfm", "joblib"])
def test_a_fault_after_a_time_comes_even_where_the_work_is_shorter(tmp_path, engine):
    line = f"--engine {engine} --workload montecarlo --nproc 2 --steps 3 --fault kill:1@1s"
    (run,) = trial(tmp_path, line)["runs"]
    assert (run["verified"], run["survivors"]) == (True, 1)
    assert run["timeline"]["signals"][0]["time_s"] >= 1


def test_a_hang_ends_at_the_deadline(tmp_path):
    line = "--workload montecarlo --nproc 2 --fault freeze:1@0 --watchdog 1h --deadline 3s"
    (run,) = trial(tmp_path, line, expect=1)["runs"]
    assert "deadline of 3 s" in run["failure"]


@pytest.mark.parametrize("engine", ["ulfm", "joblib"])
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_even_a_frozen_rank_does_not_outlive_the_command(tmp_path, engine, ending):
    def is_frozen(process):
        return process.as_dict(["status"])["status"] == psutil.STATUS_STOPPED

    line = f"--engine {engine} --workload montecarlo --nproc 2 --fault freeze:1@3 --watchdog 1h"
    with running_trial(tmp_path, line) as command:
        wait_until(lambda: any(map(is_frozen, processes_of(tmp_path))))
        command.send_signal(ending)
        assert command.wait() != 0
    wait_until(lambda: not processes_of(tmp_path))


def test_each_repeat_draws_from_its_own_seed(tmp_path):
    runs = trial(tmp_path, "--workload montecarlo --seed 3 --repeats 2 --watchdog 1s")["runs"]
    assert [run["seed"] for run in runs] == [3, 4]
    assert runs[0]["faults"] != runs[1]["faults"]
    again = good_run(tmp_path, "--workload montecarlo --seed 4 --watchdog 1s", 3)
    assert again["faults"] == runs[1]["faults"]


def test_the_report_shows_chunks_and_phases_and_reads_back(tmp_path):
    arguments = ("--workload", "fft", "--out", "trial.json", "--plot", "timeline.png")
    shown = netcfg("trial", *arguments, cwd=tmp_path).stdout
    assert "recovered and verified; 3 of 4 finished" in shown
    assert "     3  #3: 47 rows of 187 points     #2: 63 rows of 187 points" in shown
    assert "first step" in shown
    assert widest_line(shown) <= 80
    assert (tmp_path / "timeline.png").read_bytes().startswith(b"\x89PNG")
    assert shown in netcfg("report", tmp_path / "trial.json").stdout


_ONE_GARBLED_MESSAGE = """
def garble():
    import pickle
    from mpi4py import MPI
    def loads(_):
        MPI.pickle.__init__()
        return pickle.loads(b"\\x80\\xb7")
    MPI.pickle.__init__(pickle.dumps, loads)
"""


def test_a_garbled_all_gather_in_a_recovery_costs_no_rank(tmp_path):
    env = at_step(tmp_path, 2, "comm.size == 3 and comm.rank == 2 and garble()")
    with (tmp_path / "sitecustomize.py").open("a") as patch:
        patch.write(_ONE_GARBLED_MESSAGE)
    line = "--engine ulfm --workload montecarlo --nproc 3 --fault kill:1@5"
    (run,) = trial(tmp_path, line, env=env)["runs"]
    assert (run["verified"], run["survivors"]) == (True, 2)
