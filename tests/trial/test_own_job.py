"""Faults in a user's own job, under real launchers."""

import json
import shlex
import signal
import socket
import subprocess
import sys

import pytest

from netcfg.cluster.network import free_port
from tests.support import finding_ids, netcfg, widest_line
from tests.support.nodes import wait_until
from tests.support.trials import (
    MPIEXEC,
    TORCHRUN,
    TRAINING_JOB,
    check_example,
    own_job,
    processes_of,
    start_own_job,
)


def torchrun(restarts, *arguments):
    options = ("--nproc-per-node", 2, "--master-port", free_port("127.0.0.1"))
    return [*TORCHRUN, *options, "--max-restarts", restarts, TRAINING_JOB, *arguments]


def mpirun(*arguments):
    return [*MPIEXEC, "-n", 2, sys.executable, TRAINING_JOB, *arguments]


def mpirun_with_retries(*arguments):
    line = shlex.join(map(str, mpirun(*arguments)))
    return ["sh", "-c", f"{line} || {line} || {line}"]


def steps_done_twice(folder):
    steps = (folder / "steps.log").read_text().split()
    return len(steps) - len(set(steps))


def test_a_job_with_restarts_recovers_with_the_right_count_of_lost_steps(tmp_path):
    line = r"--fault kill:1@25 --progress 'iteration (\d+)' --out r.json --plot r.png --mtbf 8h"
    job = torchrun(1, "--backend", "gloo", "--hold-at", 25)
    shown = own_job(tmp_path, line, *job, env={"GLOO_SOCKET_IFNAME": "lo"}).stdout
    document = json.loads(netcfg("report", tmp_path / "r.json", "--json").stdout)
    (run,) = json.loads((tmp_path / "r.json").read_text())["runs"]
    assert (run["recovered"], run["verified"], run["survivors"]) == (True, True, 2)
    assert run["steps_lost"] == steps_done_twice(tmp_path) == 5
    (outage,) = run["job"]["outages"]
    assert 0 < outage["detect_s"] <= outage["restart_s"] < run["downtime_s"] < outage["catch_up_s"]
    assert json.dumps(run["job"]["cost"]) in json.dumps(document)
    assert "iteration 40 loss" in shown
    report = netcfg("report", tmp_path / "r.json", "--html", tmp_path / "r.html").stdout
    assert "kept its training" in (tmp_path / "r.html").read_text()
    assert "Best interval" in report
    assert widest_line(report[report.index("Your job") :]) <= 80
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")


def test_a_job_without_restarts_does_not_recover_and_is_diagnosed(tmp_path):
    document = own_job(tmp_path, "--json", *torchrun(0, "--steps", 9999), expect=1).json()
    (run,), (first, *diagnosis) = document["runs"], document["findings"]
    assert (run["recovered"], run["downtime_s"], run["steps_lost"]) == (False, None, None)
    assert "no rank was started again, and the job exited with code 1" in first["message"]
    assert "--max-restarts" in first["fix"]
    assert [finding["ranks"] for finding in diagnosis] == [[1]]


@pytest.mark.parametrize(
    ("forget", "words", "steps_lost"),
    [("everything", "began again from step 1", 25), ("weights", "counts on from step 21", 5)],
)
def test_a_job_that_silently_begins_again_is_caught(tmp_path, forget, words, steps_lost):
    job = mpirun_with_retries("--forget", forget, "--hold-at", 25)
    line = r"--json --fault kill:1@25 --loss 'loss (\S+)'"
    document = own_job(tmp_path, line, *job, expect=1).json()
    (run,), (finding,) = document["runs"], document["findings"]
    assert (run["recovered"], run["verified"], run["steps_lost"]) == (True, False, steps_lost)
    assert finding["id"] == "trial-training-lost"
    assert words in finding["message"]


@pytest.mark.parametrize(
    ("script", "arguments", "words"),
    [
        ("{0}; echo done", (), "no rank was started again"),
        ("{0} || {0}; echo done", ("--hold-at", 25, "--crash-at", 28), "its launcher failed"),
        ("until {0}; do :; done", ("--hold-at", 25, "--crash-at", 23), "without getting further"),
    ],
)
def test_a_script_cannot_hide_a_failed_job(tmp_path, script, arguments, words):
    job = script.format(shlex.join(map(str, mpirun("--steps", 9999, *arguments))))
    document = own_job(tmp_path, "--json --fault kill:1@25", "sh", "-c", job, expect=1).json()
    assert words in document["runs"][0]["failure"]


def test_later_stages_of_a_script_are_no_failures(tmp_path):
    job = shlex.join(map(str, mpirun("--hold-at", 25)))
    stage = shlex.join(map(str, mpirun("--steps", 9)))
    script = f"{job} || {job}; mkdir stages; cd stages; for n in 1 2 3 4; do {stage}; done"
    (run,) = own_job(tmp_path, "--json --fault kill:1@25", "sh", "-c", script).json()["runs"]
    assert (run["recovered"], run["job"]["exit_code"]) == (True, 0)


def test_a_loss_that_turns_nan_long_after_the_recovery_is_caught(tmp_path):
    job = shlex.join(map(str, mpirun("--hold-at", 25)))
    later = "seq -f 'iteration %g loss 0.01' 41 2000; sleep 1; seq -f 'step %g loss nan' 2001 2099"
    line = ("--json --fault kill:1@25", "sh", "-c", f"{job} || {job}; {later}")
    assert finding_ids(own_job(tmp_path, *line, expect=1).json()) == ["trial-training-lost"]


def test_a_rank_and_then_a_whole_host_are_each_an_outage(tmp_path):
    line = f"--json --fault kill:1@15 --fault kill:{socket.gethostname()}@120"
    (run,) = own_job(tmp_path, line, *mpirun_with_retries("--steps", 200)).json()["runs"]
    assert [outage["ranks"] for outage in run["job"]["outages"]] == [[1], [0, 1]]
    assert run["recovered"]


def test_a_frozen_rank_that_nothing_notices_is_ended_with_the_trial(tmp_path):
    """The other rank goes on printing steps, since it does not wait for the frozen one."""
    line = "--json --fault freeze:1@10ms --deadline 12s"
    document = own_job(tmp_path, line, *mpirun("--steps", 9999), expect=1).json()
    (run,) = document["runs"]
    assert (run["recovered"], run["job"]["outages"][0]["ranks"]) == (False, [1])
    assert run["job"]["exit_code"] is None


@pytest.mark.parametrize(
    ("line", "job", "words"),
    [
        ("--fault kill:1@50", mpirun("--steps", 5), "at step 5"),
        ("--fault kill:7@2", mpirun("--steps", 9999), "found 2 ranks, and not rank 7"),
        ("--progress 'batch (.)'", mpirun("--steps", 5), "no line of the job's output"),
        ("", ["sh", "-c", "exit 3"], "exited with code 3"),
    ],
)
def test_a_fault_that_never_takes_place_is_no_recovery(tmp_path, line, job, words):
    document = own_job(tmp_path, f"--json {line}", *job, expect=1).json()
    assert finding_ids(document)[0] == "trial-fault-missed"
    assert words in document["runs"][0]["failure"]


def test_a_rank_of_another_job_is_never_signalled(tmp_path):
    env = {"RANK": "1", "LOCAL_RANK": "1"}
    with subprocess.Popen(["sleep", "600"], env=env) as stranger:
        job = ["sh", "-c", "echo step 10 loss 1; sleep 600"]
        document = own_job(tmp_path, "--json --launcher none", *job, env=env, expect=1).json()
        assert stranger.poll() is None
        stranger.kill()
    assert "found 0 ranks" in document["runs"][0]["failure"]


def test_an_interrupt_after_the_recovery_ends_the_job_and_gives_the_result(tmp_path):
    job = mpirun_with_retries("--steps", 9999, "--hold-at", 15)
    command = start_own_job(tmp_path, "--json --fault kill:1@15", *job)
    command.wait_for("making steps again")
    command.popen.send_signal(signal.SIGTERM)
    document = command.wait(130).json()
    assert (document["complete"], document["runs"][0]["steps_lost"]) == (True, 5)
    wait_until(lambda: not processes_of(tmp_path))


def test_the_pytorch_example_survives_with_the_same_loss(tmp_path):
    check_example(tmp_path, "ulfm_pytorch.py")
