"""`netcfg watch` around real jobs on gloo."""

import json
import os
import pty
import signal
import socketserver
import subprocess
import sys
import threading
import time

import psutil
import pytest

from netcfg.cluster.network import free_port
from netcfg.diagnose.diagnosis import diagnose_files
from tests.support import DATA, NETCFG, ROOT, clean_environment, netcfg, netcfg_json
from tests.support.nodes import Process, wait_until

TRAINING = ROOT / "tests" / "support" / "faulty_training.py"
# Long enough that a busy machine does not pass for a stalled job.
END_ON_STALL = ("--stall", "5s", "--end-on-stall", "--")
# Too few to look for a straggler, which a busy machine can truly make of any rank.
FEW_CALLS = ("--layout", "flat", "--steps", 4)


def problems(folder):
    return [found for found in diagnose_files([str(folder)]).findings if found.severity != "info"]


def python(code):
    return [sys.executable, "-c", code]


@pytest.mark.parametrize(
    ("fault", "finding", "function"),
    [
        ("chain", "rank-absent", "load_batch"),
        ("gil", "rank-absent", "misbehave"),
        ("raise", "rank-crashed", "misbehave"),
        ("operation", "collective-mismatch", "misbehave"),
        ("deadlock", "collective-deadlock", "train"),
        ("frozen", "rank-unresponsive", None),
        ("dead", "rank-crashed", None),
    ],
)
def test_the_culprit_alone_is_named(watch, job, tmp_path, fault, finding, function):
    said = watch(*END_ON_STALL, *job(4, "--fault", fault, "--rank", 3)).wait(1).said
    (found,) = problems(tmp_path / "out")
    assert (found.id, found.ranks, found.hosts) == (finding, (3,), (os.uname().nodename,))
    assert " ".join(found.message.split()) in said
    if function:
        assert found.file == str(TRAINING)
        assert any(line.endswith(f"in {function}") for line in found.evidence)


def test_a_receive_that_nobody_answers_is_a_deadlock(watch, job, tmp_path):
    watch(*END_ON_STALL, *job(4, "--fault", "receive", "--rank", 3, "--layout", "flat")).wait(1)
    (found,) = problems(tmp_path / "out")
    assert (found.id, found.ranks) == ("collective-deadlock", (3,))


def test_under_torchrun_a_timeout_names_the_rank_that_never_came(watch, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", free_port("127.0.0.1")]
    script = [TRAINING, "--layout", "flat", "--fault", "absent", "--rank", 0, "--timeout-s", 25]
    done = watch("--", *torchrun, *script, env={"GLOO_SOCKET_IFNAME": "lo"}).wait(1)
    assert [(found.id, found.ranks) for found in problems(tmp_path / "out")] == [
        ("rank-absent", (0,))
    ]
    assert done.stdout == "training\n"
    assert "deprecated" not in done.stderr


def test_a_wrong_type_is_found_in_a_job_that_ends_well(watch, job, tmp_path):
    watch("--", *job(4, "--fault", "dtype", "--rank", 1, "--steps", 12)).wait(0)
    (found,) = problems(tmp_path / "out")
    assert (found.id, found.ranks) == ("collective-mismatch", (1,))
    assert "wrong results" in found.message


def test_a_slow_rank_is_named_and_a_healthy_job_is_left_alone(watch, job, tmp_path):
    # Steps so long that 4% of one is far more than a busy scheduler's delays.
    steps = ("--steps", 18, "--step-s", 1)
    slow = watch("--", *job(4, "--fault", "slow", "--rank", 2, "--late", 0.6, *steps), out="slow")
    healthy = watch("--", *job(4, "--layout", "uneven", *steps))
    assert "No rank holds the others up" in healthy.wait(0).said
    assert problems(tmp_path / "out") == []
    slow.wait(0)
    assert [(found.id, found.ranks) for found in problems(tmp_path / "slow")] == [
        ("straggler", (2,))
    ]


def test_a_long_checkpoint_is_reported_and_not_ended(watch, job, tmp_path):
    pause = ("--fault", "absent", "--rank", 0, "--step", 2, "--pause-until", tmp_path / "saved")
    running = watch("--stall", "5s", "--", *job(4, *pause, *FEW_CALLS))
    running.wait_for("in load_batch")
    (tmp_path / "saved").touch()
    assert "trained in" in running.wait(0).stdout
    (found,) = [found for found in problems(tmp_path / "out") if found.ranks]
    assert (found.id, found.severity, found.ranks) == ("rank-absent", "warning", (0,))
    assert found.evidence[0].endswith("in load_batch")
    assert "The job went on" in found.message


def test_a_slow_start_is_reported_and_never_ended(watch, tmp_path):
    waits = python("import os, time\nwhile not os.path.exists('go'): time.sleep(0.1)")
    running = watch("--stall", "1s", "--end-on-stall", "--", *waits)
    running.wait_for("slow-start")
    (tmp_path / "go").touch()
    assert "its collectives were not checked" in running.wait(0).said


def two_nodes(watch, command, options=END_ON_STALL):
    meeting = {"MASTER_PORT": free_port("127.0.0.1")}
    return [
        watch(*options, *command, env=meeting | {"OWN_RANKS": ranks}, out=f"node{node}")
        for node, ranks in enumerate([[0, 1], [2, 3]])
    ]


@pytest.mark.parametrize(
    ("fault", "finding"), [("chain", "rank-absent"), ("raise", "rank-crashed")]
)
def test_two_nodes_give_one_diagnosis(watch, job, tmp_path, fault, finding):
    first, second = two_nodes(watch, job(4, "--fault", fault, "--rank", 3))
    assert first.wait(1).said.count(finding) == 1
    assert "The diagnosis is on" in second.wait(1).said
    assert [(found.id, found.ranks) for found in problems(tmp_path / "node0")] == [(finding, (3,))]
    assert finding not in second.said


@pytest.mark.parametrize("gone", [0, 1])
def test_a_node_that_has_gone_is_named_by_the_other(watch, job, tmp_path, gone):
    nodes = two_nodes(watch, job(4, "--steps", 100000))
    nodes[0].wait_for("training")
    leader = psutil.Process(nodes[0].popen.pid)
    wait_until(lambda: any(one.status == "ESTABLISHED" for one in leader.net_connections()))
    time.sleep(3)  # For the leader to name its successor.
    lost = psutil.Process(nodes[gone].popen.pid)
    for process in [lost, *lost.children()]:
        process.kill()
    nodes[1 - gone].wait(1)
    (found,) = problems(tmp_path / f"node{1 - gone}")
    assert (found.id, found.ranks) == ("rank-unresponsive", (2 * gone, 2 * gone + 1))


def test_two_healthy_nodes(watch, job, tmp_path):
    first, second = two_nodes(watch, job(4, *FEW_CALLS), ["--"])
    second.wait(0)
    assert "Checked the dumps of 4 ranks" in first.wait(0).said
    assert problems(tmp_path / "node0") == []


def test_input_output_and_the_exit_code_pass_through(tmp_path):
    code = "import os; os.write(1, os.read(0, 9) + b'\\xff\\r'); os.write(2, b'err'); exit(7)"
    command = [*NETCFG, "watch", "--", *python(code)]
    done = subprocess.run(command, input=b"in", capture_output=True, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr[:3]) == (7, b"in\xff\r", b"err")
    assert b"job-failed" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_signals_reach_the_job(watch, number):
    code = f"import signal, time\nsignal.signal({number:d}, lambda *_: exit(42))\n"
    running = watch("--", *python(code + "print('ready', flush=True); time.sleep(600)"))
    running.wait_for("ready")
    running.popen.send_signal(number)
    running.wait(42)


def test_the_job_keeps_its_terminal(tmp_path):
    ours, theirs = pty.openpty()
    command = [*NETCFG, "watch", "--", *python("import sys; print(sys.stdout.isatty())")]
    subprocess.run(command, stdout=theirs, stderr=subprocess.DEVNULL, cwd=tmp_path, check=True)
    assert os.read(ours, 100) == b"True\r\n"


def test_the_job_goes_on_when_netcfg_is_killed(watch, job, tmp_path):
    running = watch("--", *job(4, "--steps", 100))
    running.wait_for("training")
    running.popen.kill()
    wait_until(lambda: "trained in" in running.stdout)


def test_the_job_runs_though_the_evidence_cannot_be_saved(watch, tmp_path):
    (tmp_path / "file").touch()
    done = watch("--", "echo", "ran", out="file/out", env={"TMPDIR": tmp_path}).wait(0)
    assert done.stdout == "ran\n"
    assert "Cannot write" in done.said


def test_the_users_sitecustomize_and_variables_stay(watch, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "sitecustomize.py").write_text("print('own'); mark = 1")
    code = "import os, sitecustomize as s; print(s.mark, os.environ['TORCH_FR_BUFFER_SIZE'])"
    given = {"PYTHONPATH": tmp_path / "own", "TORCH_NCCL_TRACE_BUFFER_SIZE": 77}
    # netcfg's own Python runs it too.
    assert watch("--", *python(code), env=given).wait(0).stdout.split() == ["own", "own", "1", "77"]


def test_no_port_is_opened_for_one_node_and_no_secret_is_saved(watch, tmp_path):
    code = (
        "import os, sys, time\n"
        "print(sys.argv[1:], os.environ['HF_TOKEN'], 'api_key: third-secret')\n"
        "print('tokens: 4096000', flush=True)\nwhile not os.path.exists('go'): time.sleep(0.1)"
    )
    running = watch(
        "--", *python(code), "--password", "first-secret", env={"HF_TOKEN": "other-secret"}
    )
    running.wait_for("4096000")
    assert psutil.Process(running.popen.pid).net_connections("inet") == []
    (tmp_path / "go").touch()
    assert "first-secret" in running.wait(0).stdout
    saved = "".join(path.read_text() for path in (tmp_path / "out").iterdir())
    assert "4096000" in saved
    assert "-secret" not in saved


def test_a_missing_command_and_bad_options_are_refused(tmp_path):
    assert "Cannot start" in netcfg("watch", "--", "./missing", cwd=tmp_path, expect=2).stderr
    assert "not a duration" in netcfg("watch", "--stall", "x", "--", "true", expect=2).stderr
    assert "only a job that netcfg started" in netcfg("watch", "--end-on-stall", expect=2).stderr


def test_the_first_version_of_the_record_still_opens():
    (found,) = netcfg_json("diagnose", DATA / "formats" / "watch-v1", expect=1)["findings"]
    assert (found["id"], found["ranks"], found["hosts"]) == ("rank-absent", [2], ["node1"])


@pytest.fixture
def ras_server():
    """Answers as NCCL's RAS does, for one rank here and three elsewhere. Gives its environment."""
    report = json.loads((DATA / "ras" / "ras-healthy.json").read_text().removeprefix("OK"))
    ranks = report["communicators"][0]["ranks"]
    sleeper = Process(
        python("import time\ndef load(): time.sleep(600)\nload()"), clean_environment()
    )
    for rank in ranks:
        here = rank["rank"] == 2
        rank.update(
            host="127.0.0.1" if here else "192.0.2.9", pid=sleeper.popen.pid + rank["rank"] - 2
        )
    asked = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.rfile.readline()
            self.wfile.write(b"OK\n")
            self.rfile.readline()
            asked.append(self.server.speed)
            report["timestamp"] = f"2026-01-01 00:00:{len(asked):02}"
            for rank in ranks:
                rank["collective_counts"]["AllReduce"] = 9 + sum(asked) - (rank["rank"] == 2)
            self.wfile.write(json.dumps(report).encode())

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()

        def environment(speed):
            server.speed = speed
            return {"NCCL_RAS_ADDR": f"127.0.0.1:{server.server_address[1]}"}

        yield environment
        server.shutdown()
    sleeper.close()


def test_alone_it_compares_two_reports_of_a_running_job(watch, ras_server, tmp_path):
    assert "Collectives advanced" in watch(env=ras_server(speed=10)).wait(0).said
    assert problems(tmp_path / "out") == []
    shown = watch("--stall", "1s", env=ras_server(speed=0)).wait(0).stdout
    assert "warning rank-absent" in shown
    (found,) = problems(tmp_path / "out")
    assert found.ranks == (2,)


def test_alone_in_a_terminal_it_is_a_live_view(ras_server, tmp_path):
    ours, theirs = pty.openpty()
    environment = clean_environment(ras_server(speed=1) | {"TERM": "xterm"})
    with subprocess.Popen([*NETCFG, "watch"], stdout=theirs, env=environment, cwd=tmp_path) as view:
        shown = b""
        while shown.count(b"Ctrl-C stops watching") < 3:
            shown += os.read(ours, 65536)
        view.send_signal(signal.SIGINT)
        while (
            b"netcfg-results" not in shown.rpartition(b"\x1b[?25h")[2] or b"\x1b[?25h" not in shown
        ):
            shown += os.read(ours, 65536)
    assert view.returncode == 0
