"""Process faults in a job that spans hosts with separate process ids and temporary folders."""

import pytest

from tests.namespaces.hosts import LOGIN
from tests.support import finding_ids
from tests.support.nodes import wait_until
from tests.support.trials import OVER_NAMESPACES, TRAINING_JOB, at_step, unplugged_at_step

TRIAL = f"netcfg trial --json --hosts node1:2,node2:2 --deadline 4m {OVER_NAMESPACES}"

NO_NAME_RESOLVES = """
def unknown(name):
    raise socket.gaierror(name)
socket.gethostbyname = unknown
"""


def run_trial(hosts, arguments, env=None, expect=0):
    cluster = hosts(2)
    return cluster, cluster.run(LOGIN, f"{TRIAL} {arguments}", env, expect).json()


def assert_nothing_is_left(cluster, host):
    wait_until(lambda: not [line for line in cluster.processes(host) if "netcfg" in line])
    assert "netcfg-trial" not in cluster.run(host, "ls /run/tmp").stdout


@pytest.mark.parametrize(
    ("arguments", "lost", "survivors"),
    [
        ("--workload train --fault kill:node1@5", [0, 1], 2),
        ("--workload fft --recover checkpoint --fault freeze:3@12", [3], 3),
        ("--workload fft --recover checkpoint --fault kill:node2@12", [2, 3], 2),
        # With Open MPI's default collectives, this one ends with a wrong count.
        ("--workload montecarlo --recover respawn --fault kill:2@5", [2], 4),
        # Only a replacement is left on node2, whose daemon can then start no more of them.
        ("--workload montecarlo --recover respawn --fault kill:2@3 --fault kill:3@8", [2, 3], 4),
    ],
)
def test_ranks_on_two_hosts_recover(hosts, arguments, lost, survivors):
    cluster, document = run_trial(hosts, arguments)
    (run,) = document["runs"]
    assert (run["verified"], run["survivors"], run["nodes"]) == (True, survivors, 2)
    assert sorted(signal["rank"] for signal in run["timeline"]["signals"]) == lost
    assert finding_ids(document) == []
    for host in cluster.names:
        assert_nothing_is_left(cluster, host)


def test_a_host_takes_its_replacement_with_it_and_not_the_rest_of_that_spawn(hosts):
    faults = "--fault kill:1@3 --fault kill:2@3 --fault kill:node2@8"
    _, document = run_trial(hosts, f"--workload montecarlo --recover respawn {faults}")
    (run,) = document["runs"]
    assert (run["verified"], run["survivors"]) == (True, 4)
    assert sorted(signal["rank"] for signal in run["timeline"]["signals"]) == [1, 2, 2, 3]
    lost_at, spans = run["recoveries"][-1]["start_s"], run["timeline"]["spans"]
    rebuilding = {rank for rank, phase, at, _ in spans if phase == "rebuild" and at >= lost_at}
    assert rebuilding == {0, 1}


def test_a_replacement_that_never_joined_is_no_loss_and_stalls_nothing(hosts, tmp_path):
    """Rank 3 dies while it waits for that of rank 1."""
    die = "signal.raise_signal(signal.SIGKILL)"
    patch = f"setattr(sys.modules['netcfg.trial.ranks.ulfm']._Rank, '_admit', lambda *_: {die})"
    env = at_step(tmp_path, 2, f"comm.rank == 3 and {patch}")
    cluster, document = run_trial(hosts, "--workload montecarlo --recover respawn", env)
    (run,) = document["runs"]
    assert [signal["rank"] for signal in run["timeline"]["signals"]] == [1, 3]
    assert (run["verified"], run["survivors"]) == (True, 4)
    for host in cluster.names:
        assert_nothing_is_left(cluster, host)


@pytest.mark.parametrize("workload", ["montecarlo", "train"])
def test_the_job_outlives_a_host_that_goes_silent(hosts, tmp_path, workload):
    env = unplugged_at_step(tmp_path, 5, "node2", workload)
    cluster, document = run_trial(hosts, f"--workload {workload}", env)
    (run,), (finding,) = document["runs"], document["findings"]
    assert (run["verified"], run["survivors"]) == (True, 1)
    assert [one["faults"] for one in run["recoveries"]] == [
        ["node2 went silent (not planned)"],
        ["kill:1@10"],
    ]
    assert (finding["hosts"], finding["ranks"]) == (["node2"], [2, 3])
    assert_nothing_is_left(cluster, "node1")


def test_a_host_that_is_only_busy_is_not_given_up(hosts, tmp_path):
    """For longer than a silent one is waited for, none of its ranks' threads can run."""
    pause = "comm.rank >= 2 and __import__('ctypes').PyDLL(None).sleep(7)"
    env = at_step(tmp_path, 5, pause)
    _, document = run_trial(hosts, "--workload montecarlo --watchdog 1m", env)
    assert (document["runs"][0]["survivors"], finding_ids(document)) == (3, [])


def test_a_silent_host_that_ranks_could_not_watch_is_blamed_before_the_deadline(hosts, tmp_path):
    env = unplugged_at_step(tmp_path, 5, "node2")
    with (tmp_path / "sitecustomize.py").open("a") as patch:
        patch.write(NO_NAME_RESOLVES)
    _, document = run_trial(hosts, "--workload montecarlo", env, expect=1)
    message = document["findings"][0]["message"]
    assert "node2 went silent, and no rank made progress" in message
    assert "kill:1@10" not in message


def test_a_host_that_takes_its_daemon_with_it_is_named(hosts, tmp_path):
    kill_daemon = "os.kill(__import__('psutil').Process().parent().ppid(), signal.SIGKILL)"
    env = at_step(tmp_path, 5, f"comm.rank == 2 and ({kill_daemon}, time.sleep(60))")
    _, document = run_trial(hosts, "--workload montecarlo", env, expect=1)
    assert "Open MPI lost its daemon on node2" in document["runs"][0]["failure"]


def test_a_host_that_is_not_listed_is_refused(hosts):
    refusal = hosts(2).run(LOGIN, f"{TRIAL} --fault kill:node3@5", expect=2).said
    assert "The hosts are node1 and node2" in refusal


def test_a_users_job_recovers_across_two_hosts_on_its_own_master_port(hosts):
    """The steps are printed on one host, and the rank that is killed runs on the other."""
    torchrun = (
        "torchrun --nnodes 2 --nproc-per-node 1 --max-restarts 3 --rdzv-backend c10d "
        "--rdzv-endpoint $MASTER_ADDR:$MASTER_PORT --rdzv-conf is_host=$((1 - RANK)) "
        "--local-addr $(hostname)"
    )
    job = f"{torchrun} {TRAINING_JOB} --backend gloo --hold-at 25"
    cluster = hosts(2)
    line = f"netcfg trial --json --fault kill:node2@25 -- {job}"
    first, second = (node.wait() for node in cluster.start_as_dlc(line))
    (run,) = first.json()["runs"]
    assert (run["verified"], run["steps_lost"], run["nodes"], run["nproc"]) == (True, 5, 2, 2)
    assert run["job"]["outages"][0]["ranks"] == [1]
    assert "iteration 25" in first.stderr
    assert "iteration" not in second.said
