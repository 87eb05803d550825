"""Who waits for whom, on simulated dumps. Real jobs are in test_watch.py."""

import gzip
import itertools
import json
import pickle
import shutil

import pytest

from netcfg.diagnose.diagnosis import diagnose_files
from netcfg.logs.dumps.flight_recorder import read_dump
from tests.support import DATA, netcfg, netcfg_json, widest_line
from tests.support.made_dumps import MadeJob, backends, problems


def stall(job, culprit, failed=False):
    """The culprit stays away from its tensor group, and every other rank goes as far as it can."""
    job.work(0.1)
    held = {culprit}
    for groups in (job.tensor, job.data, [job.world]):
        for group in groups:
            if held.isdisjoint(group):
                job.call(group)
            else:
                job.enter(set(group) - held, group, failed=failed)
                held |= set(group)
    return job


@backends
@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize("culprit", [0, 3, 7])
def test_the_root_of_a_chain_is_named_and_not_its_victims(tmp_path, backend, as_json, culprit):
    stall(MadeJob(8, backend=backend).steps(5), culprit).write(tmp_path, as_json=as_json)
    assert problems(tmp_path) == [("rank-absent", culprit)]


@pytest.mark.parametrize("history", [0, 5])
def test_gloos_failed_calls_look_finished_and_are_still_waits(tmp_path, history):
    job = MadeJob(4, backend="gloo")
    job.call(job.world)
    if history:
        stall(job.steps(history), 3, failed=True)
    else:
        job.enter([0, 1, 2], job.world, failed=True)
    assert problems(job.write(tmp_path)) == [("rank-absent", 3)]


@backends
@pytest.mark.parametrize("failed", [False, True])
@pytest.mark.parametrize("culprit", [0, 2, 3])
def test_a_missing_dump_is_evidence(tmp_path, backend, culprit, failed):
    stall(MadeJob(4, backend=backend).steps(5), culprit, failed).write(tmp_path, without=[culprit])
    assert problems(tmp_path) == [("rank-unresponsive", culprit)]


@backends
@pytest.mark.parametrize("failed", [False, True])
@pytest.mark.parametrize(("size", "width"), [(6, 2), (8, 2), (8, 4), (16, 4)])
def test_the_missing_dump_of_the_last_rank(tmp_path, backend, failed, size, width):
    job = stall(MadeJob(size, width, backend).steps(5), size - 1, failed)
    assert problems(job.write(tmp_path, without=[size - 1])) == [("rank-unresponsive", size - 1)]


@backends
@pytest.mark.parametrize("failed", [False, True])
@pytest.mark.parametrize("buffer", [2000, 10])
@pytest.mark.parametrize(("size", "width"), [(4, 2), (6, 2), (6, 3)])
def test_a_victim_without_a_dump_is_not_named(tmp_path, backend, failed, buffer, size, width):
    for culprit, victim in itertools.permutations(range(size), 2):
        job = stall(MadeJob(size, width, backend).steps(5), culprit, failed)
        folder = job.write(tmp_path / f"{culprit}-{victim}", without=[victim], buffer=buffer)
        assert problems(folder) == [("rank-absent", culprit)], (culprit, victim)


def test_one_dump_of_a_hung_job_blames_nobody_and_clears_nothing(tmp_path):
    stall(MadeJob(8).steps(5), 3).write(tmp_path)
    assert problems(tmp_path / "trace_2") == [("job-stalled",)]


@backends
def test_a_rank_that_never_made_its_first_call_in_a_group(tmp_path, backend):
    job = MadeJob(4, backend=backend)
    job.call(job.world)
    assert problems(stall(job, 1).write(tmp_path)) == [("rank-absent", 1)]


def test_calls_that_are_only_queued_behind_a_wait_blame_nobody(tmp_path):
    job = MadeJob(4).steps(5)
    job.call((0, 1))
    job.enter([2], (2, 3))
    job.enter([0, 2], (0, 2))
    job.enter([1], (1, 3))
    job.enter([0, 1, 2], job.world)
    assert problems(job.write(tmp_path)) == [("rank-absent", 3)]


@backends
@pytest.mark.parametrize("queued", [False, True])
def test_a_deadlock_is_shown_as_its_cycle(tmp_path, backend, queued):
    job = MadeJob(4, backend=backend).steps(5)
    for rank, group in [(0, (0, 1)), (1, (1, 3)), (3, (2, 3)), (2, (0, 2))]:
        job.enter([rank], group)
    for rank, group in [(0, (0, 2)), (1, (0, 1)), (3, (1, 3)), (2, (2, 3))] * queued:
        job.enter([rank], group)
    (found,) = diagnose_files([str(job.write(tmp_path))]).findings
    assert (found.id, found.ranks) == ("collective-deadlock", (0, 1, 2, 3))
    assert "rank 0 -> rank 1 -> rank 3 -> rank 2 -> rank 0" in found.message
    assert "Ranks 1 and 2 left the order" in found.message


@backends
@pytest.mark.parametrize("odd", [{"name": "broadcast"}, {"size": 512}, {"dtype": "Int"}])
@pytest.mark.parametrize("culprit", [2, 3])
def test_the_odd_call_of_a_pair_is_the_one_never_made_before(tmp_path, backend, odd, culprit):
    job = MadeJob(4, backend=backend).steps(5)
    job.enter([culprit], (2, 3), **odd)
    job.enter([5 - culprit], (2, 3))
    assert problems(job.write(tmp_path)) == [("collective-mismatch", culprit)]


def test_a_size_that_made_gloo_abort_the_other_rank(tmp_path):
    job = MadeJob(4, backend="gloo").steps(5)
    job.enter([2], (2, 3), size=512, failed=True)
    assert problems(job.write(tmp_path, without=[3])) == [("collective-mismatch", 2)]


def test_a_collective_that_one_rank_alone_calls(tmp_path):
    job = MadeJob(4).steps(5)
    job.enter([0], job.world, name="all_reduce_barrier")
    assert problems(job.write(tmp_path)) == [("collective-mismatch", 0)]


@backends
def test_only_gloo_may_hide_a_last_rank_behind_a_stuck_collective(tmp_path, backend):
    job = MadeJob(4, backend=backend).steps(5, flat=True)
    job.enter(job.world, job.world)
    (found,) = diagnose_files([str(job.write(tmp_path))]).findings
    assert ("if it has a rank above 3" in found.message) == (backend == "gloo")


@pytest.mark.parametrize(("size", "width"), [(7, 3), (7, 4), (8, 3), (10, 4)])
def test_a_healthy_job_with_groups_of_unlike_sizes_lacks_no_rank(tmp_path, size, width):
    job = MadeJob(size, width, backend="gloo")
    for _ in range(20):
        job.work(0.1)
        for group in [job.world, *job.tensor, *job.data]:
            job.call(group)
    assert problems(job.write(tmp_path)) == []


@backends
def test_all_entered_and_none_left_is_the_network_and_the_logs_come_first(tmp_path, backend):
    job = MadeJob(4, backend=backend).steps(5)
    job.enter(job.world, job.world)
    assert problems(job.write(tmp_path)) == [("collective-stuck",)]
    (tmp_path / "job.log").write_text(
        "node1:10:11 [0] transport/net_ib.cc:100 NCCL WARN NET/IB : mlx5_0:1 Got async event : "
        "port error\nnode1:10:11 [0] transport/net_ib.cc:1295 NCCL WARN NET/IB : Got completion "
        "from peer 192.0.2.2<4711> with error 12, opcode 0, len 0, vendor err 129\n"
    )
    first, *_, last = problems(tmp_path)
    assert first != last == ("collective-stuck",)


def test_the_victims_errors_in_the_log_give_way_to_the_dumps(tmp_path):
    stall(MadeJob(4).steps(5), 3).write(tmp_path)
    (tmp_path / "job.log").write_text(
        "node2:10:11 [1] NCCL INFO comm 0x1 rank 3 nranks 4 cudaDev 1 busId 1000 - Init COMPLETE\n"
        "[rank2]:[E ProcessGroupNCCL.cpp:563] [Rank 2] Watchdog caught collective operation "
        "timeout: WorkNCCL(SeqNum=6, OpType=ALLREDUCE, NumelIn=256, NumelOut=256, "
        "Timeout(ms)=600000) ran for 600010 milliseconds before timing out.\n"
    )
    (found,) = netcfg_json("diagnose", tmp_path, expect=1)["findings"]
    assert (found["id"], found["ranks"], found["hosts"]) == ("rank-absent", [3], ["node2"])
    assert (found["file"], found["line"]) == ("/job/train.py", 40)


def test_a_pipeline_waits_along_its_receives(tmp_path):
    job = MadeJob(4).steps(3)
    for rank in (1, 2, 3):
        job.enter([rank], job.world, name=f"recv {rank}<-{rank - 1}")
    assert problems(job.write(tmp_path)) == [("rank-absent", 0)]


def test_a_stuck_broadcast_may_have_unlike_roots(tmp_path):
    job = MadeJob(4).steps(3)
    job.enter(job.world, job.world, name="broadcast")
    (found,) = diagnose_files([str(job.write(tmp_path))]).findings
    assert (found.id, found.line) == ("collective-stuck", 40)
    assert "unlike roots" in found.message
    assert "not to the code" not in found.message


def test_the_parts_of_a_finished_batch_are_no_open_calls(tmp_path):
    job = MadeJob(2, width=1).steps(3, flat=True)
    for _ in range(3):
        job.enter([0], job.world, name="send 0->1")
        job.enter([1], job.world, name="recv 1<-0")
        job.enter([0, 1], job.world, name="coalesced ", done=1)
    assert problems(job.write(tmp_path)) == []


@backends
def test_a_healthy_job_with_wrapped_buffers_and_unequal_groups(tmp_path, backend):
    job = MadeJob(4, backend=backend)
    job.call(job.world)
    for _ in range(30):
        job.work(0.05)
        for group in [(0, 1)] * 5 + [(2, 3), (0, 2), (1, 3)]:
            job.call(group)
    job.write(tmp_path, buffer=100)
    assert problems(tmp_path) == []
    assert "No rank holds the others up" in netcfg("diagnose", tmp_path, "--strict").stdout


@backends
def test_dumps_taken_at_different_moments_are_no_hang(tmp_path, backend):
    job = MadeJob(4, backend=backend).steps(30)
    assert problems(job.write(tmp_path, upto={1: 70, 2: 81})) == []


def test_ranks_may_bring_unlike_amounts_to_an_all_to_all(tmp_path):
    job = MadeJob(4).steps(3)
    for rank in job.world:
        job.enter([rank], job.world, name="all_to_all", size=rank + 1, done=1)
    assert problems(job.write(tmp_path)) == []


def test_a_damaged_pickle_gets_no_more_memory_than_a_sound_one(tmp_path):
    start = pickle.dumps({"pg_config": {}}, 2)[:-1]
    # The unpickler would fill a table of 2 GB up to this place.
    (tmp_path / "trace_0").write_bytes(start + pickle.LONG_BINPUT + b"\0\0\0\x08.")
    (found,) = netcfg_json("diagnose", tmp_path)["findings"]
    assert "not a whole Flight Recorder dump" in found["message"]


def watchdog_lines(rank, waits_as=None, idle=True):
    """`waits_as` is its rank in the group in which it times out."""
    start = f"[rank{rank}]:[E626 ProcessGroupNCCL.cpp:1] "
    timeout = (
        f"{start}[Rank {waits_as}] Watchdog caught collective operation timeout: WorkNCCL("
        "SeqNum=6, OpType=ALLREDUCE, NumelIn=256, NumelOut=256, Timeout(ms)=600000) ran for 600010 "
        "milliseconds before timing out.\n"
    )
    signal = (
        f"{start}[PG ID 0 PG GUID 0(default_pg) Rank {rank}] Received a dump signal due to a "
        "collective timeout. Last enqueued NCCL work: 5, last completed NCCL work: 5.\n"
    )
    return timeout * (waits_as is not None) + signal * idle


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ([(0, 0), (1, 0), (2, 0), (3,)], ("watchdog-rank-desync", 3)),
        ([(0, 0, False), (1, 1), (2, 0), (3,)], ("watchdog-rank-desync", 3)),
        ([(0, 0), (1, 1), (2, 2, False), (3, 3, False)], ("watchdog-timeout",)),
        ([(0,), (1,), (2, 0), (3,)], ("watchdog-timeout",)),
    ],
)
def test_watchdog_lines_do_not_blame_a_rank_that_waits_in_a_subgroup(tmp_path, ranks, expected):
    (tmp_path / "job.log").write_text("".join(watchdog_lines(*rank) for rank in ranks))
    assert problems(tmp_path) == [expected]


def test_a_pickle_that_asks_for_code_is_refused_and_not_run(tmp_path):
    class Creates:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    (tmp_path / "trace_0").write_bytes(pickle.dumps({"pg_config": {}, "entries": Creates()}))
    (found,) = netcfg_json("diagnose", tmp_path)["findings"]
    assert found["severity"] == "warning"
    assert "runs no such code" in found["message"]
    assert not (tmp_path / "made").exists()


def test_a_dump_that_is_cut_short_counts_as_missing(tmp_path):
    stall(MadeJob(4).steps(5), 3).write(tmp_path)
    (tmp_path / "trace_3").write_bytes((tmp_path / "trace_3").read_bytes()[:900])
    assert problems(tmp_path) == [("rank-unresponsive", 3), ("evidence-incomplete",)]


@pytest.mark.parametrize(
    "name", ["job7_rank{}.pkl", "rank_{}/trace", "nccl_trace_rank_{} (1)", "run2/trace{}.json.gz"]
)
def test_the_rank_comes_from_the_name(tmp_path, name):
    stall(MadeJob(4).steps(5), 2).write(tmp_path / "made")
    for rank in range(4):
        path = tmp_path / "saved" / name.format(rank)
        path.parent.mkdir(parents=True, exist_ok=True)
        content = (tmp_path / "made" / f"trace_{rank}").read_bytes()
        path.write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    assert problems(tmp_path / "saved") == [("rank-absent", 2)]


@pytest.mark.parametrize(
    "around", ["```json\n%s\n```\n", "$ cat trace_1\r\n%s$ ", "HTTP/1.1 200 OK\r\nA: b\r\n\r\n%s"]
)
def test_a_pasted_dump_does_not_count_as_missing(tmp_path, around):
    dump = stall(MadeJob(4).steps(5), 2).write(tmp_path, as_json=True) / "trace_1"
    dump.write_text(around % dump.read_text())
    assert problems(tmp_path) == [("rank-absent", 2)]
    assert "dumps of 4 ranks" in diagnose_files([str(tmp_path)]).waits.checked


def test_a_name_without_a_rank_is_refused(tmp_path):
    shutil.move(MadeJob(2).steps(1).write(tmp_path) / "trace_0", tmp_path / "dump")
    assert "End the name with the global rank" in netcfg("diagnose", tmp_path, expect=2).stderr


def test_the_oldest_schema(tmp_path):
    for rank, calls in enumerate([3, 3, 2]):
        entries = [
            {"seq_id": number, "pg_id": 0, "profiling_name": "nccl:all_reduce"}
            | {"state": "completed" if number < 3 else "started"}
            for number in range(1, calls + 1)
        ]
        (tmp_path / f"trace_{rank}").write_bytes(
            pickle.dumps({"version": "1.0", "entries": entries})
        )
    assert problems(tmp_path) == [("rank-absent", 2)]


def test_the_workload_of_a_dump(tmp_path):
    content = (MadeJob(4).steps(3).write(tmp_path) / "trace_1").read_bytes()
    assert read_dump(content, "trace_1").workload() == {
        ("all_reduce", 1024, 1024, "Float", members): 3
        for members in [(0, 1), (1, 3), (0, 1, 2, 3)]
    }


def test_thousands_of_ranks_fold_into_a_small_table_and_page(tmp_path):
    stall(MadeJob(2048, width=8).steps(1), 1234).write(tmp_path / "dumps")
    page = tmp_path / "page.html"
    shown = netcfg("diagnose", tmp_path / "dumps", "--html", page, expect=1).stdout
    assert "Rank 1234 has not entered" in shown
    assert len(shown.splitlines()) < 45
    assert widest_line(shown) <= 80
    assert '<th class="rank fault">1234</th>' in page.read_text()
    assert page.stat().st_size < 40_000


def test_names_in_a_dump_stay_text(tmp_path):
    job = MadeJob(4).steps(1)
    job.enter([0, 1, 2], job.world, name="<script>\x1b[2J")
    page = tmp_path / "page.html"
    shown = netcfg("diagnose", job.write(tmp_path / "dumps"), "--html", page, expect=1).stdout
    assert "\x1b" not in shown
    assert "<script>" not in page.read_text()


RAS = DATA / "ras"


@pytest.mark.parametrize("report", sorted(RAS.glob("ras-rank2-*")), ids=lambda path: path.name)
def test_ras_names_a_rank_that_is_stopped_or_dead(report):
    assert problems(report) == [("rank-unresponsive", 2)]


def test_the_broken_json_of_nccl_2_28(tmp_path):
    before, comma, after = (RAS / "ras-rank2-stopped.json").read_text().rpartition('"nvml_dev": 0,')
    (tmp_path / "ras.json").write_text(before + comma[:-1] + after)
    assert problems(tmp_path) == [("rank-unresponsive", 2)]


@pytest.mark.parametrize("name", ["ras-healthy.txt", "ras-healthy.json"])
def test_one_ras_report_neither_blames_nor_clears(name):
    shown = netcfg("diagnose", RAS / name, "--strict").stdout
    assert "evidence-incomplete" in shown
    assert "No rank holds" not in shown


def ras_json(second, counts):
    report = json.loads((RAS / "ras-healthy.json").read_text().removeprefix("OK"))
    report["timestamp"] = f"2026-01-01 00:00:{second:02}"
    for rank, count in zip(report["communicators"][0]["ranks"], counts, strict=True):
        rank["collective_counts"]["AllReduce"] = count
    return json.dumps(report, indent=2)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([5, 5, 4, 5], [5, 5, 4, 5], [("rank-absent", 2)]),
        ([5, 5, 4, 5], [9, 9, 8, 9], []),
        ([5, 5, 5, 5], [5, 5, 5, 5], [("job-stalled",)]),
    ],
)
def test_two_ras_reports_are_compared(tmp_path, before, after, expected):
    (tmp_path / "both").write_text(
        f"$ ncclras\n{ras_json(0, before)}\n$ ncclras\n{ras_json(30, after)}"
    )
    assert problems(tmp_path) == expected


def test_ras_text_may_name_only_the_rank_that_is_ahead(tmp_path):
    (tmp_path / "both.txt").write_text((RAS / "ras-healthy.txt").read_text() * 2)
    assert problems(tmp_path) == [("rank-absent", 1, 2, 3)]


def test_a_ras_report_on_standard_input():
    report = (RAS / "ras-rank2-killed-70s.txt").read_text()
    assert netcfg_json("diagnose", "-", stdin=report, expect=1)["findings"][0]["ranks"] == [2]


def py_spy_text(pid, *frames):
    lines = "".join(f"    {frame}\n" for frame in frames)
    return (
        f"Process {pid}: python train.py\nPython v3.11.7 (/usr/bin/python3.11)\n\n"
        f'Thread {pid + 1} (idle): "Thread-1"\n    wait (threading.py:331)\n'
        f'Thread {pid} (idle): "MainThread"\n{lines}'
    )


@pytest.mark.parametrize(
    "waiting",
    [
        ["all_reduce (torch/distributed/distributed_c10d.py:3252)", "step (train.py:40)"],
        ["step (train.py:44)"],
    ],
)
def test_stacks_alone_show_the_rank_that_is_elsewhere(tmp_path, waiting):
    for rank in range(4):
        frames = ["get (queue.py:171)", "load (data.py:7)"] if rank == 1 else waiting
        (tmp_path / f"rank{rank}.txt").write_text(py_spy_text(100 + 2 * rank, *frames))
    (found,) = diagnose_files([str(tmp_path)]).findings
    assert (found.severity, found.ranks, found.file, found.line) == ("warning", (1,), "data.py", 7)


def each_line(form):
    return lambda text: "".join(form.format(line) for line in text.splitlines())


COPIES = {
    "srun": each_line("0: {}\n"),
    "kubectl": each_line("2026-01-01T00:00:00.123Z {}\n"),
    "colour": each_line("\x1b[1m{}\x1b[0m\r\n"),
    "indented": each_line("    {}\n"),
    "chat": "```\n[root@node1 ~]# show\n{}\n[root@node1 ~]# echo ${{HOME}}\n```\n".format,
}


@pytest.mark.parametrize("copy", COPIES)
@pytest.mark.parametrize("report", ["ras-rank2-killed-70s.txt", "ras-rank2-stopped.json"])
def test_a_ras_report_as_it_was_copied(tmp_path, report, copy):
    (tmp_path / "ras").write_text(COPIES[copy]((RAS / report).read_text()))
    assert problems(tmp_path) == [("rank-unresponsive", 2)]


def test_a_ras_report_with_sorted_keys(tmp_path):
    report = json.loads((RAS / "ras-rank2-stopped.json").read_text().removeprefix("OK"))
    (tmp_path / "ras.json").write_text(json.dumps(report, sort_keys=True))
    assert problems(tmp_path) == [("rank-unresponsive", 2)]


def test_reports_that_several_nodes_gave_at_once_are_no_stall(tmp_path):
    mixed = each_line("node1: {0}\nnode2: {0}\n")((RAS / "ras-healthy.txt").read_text())
    (tmp_path / "pdsh.txt").write_text(mixed)
    assert [found.id for found in diagnose_files([str(tmp_path)]).findings] == [
        "evidence-incomplete"
    ]


def py_spy_of(pid, function, line, as_json):
    if not as_json:
        return py_spy_text(pid, f"{function} (train.py:{line})")
    frames = [{"name": function, "filename": "train.py", "line": line}]
    thread = {"pid": pid, "thread_name": "MainThread", "active": False, "owns_gil": False}
    return json.dumps([thread | {"frames": frames}], indent=2, sort_keys=pid % 2) + "\n"


@pytest.mark.parametrize("copy", COPIES)
@pytest.mark.parametrize("as_json", [False, True])
def test_the_stacks_of_a_host_in_one_file_as_it_was_copied(tmp_path, as_json, copy):
    places = [("Stream.synchronize", 40), ("load", 7), ("Tensor.backward", 30)]
    dumps = [py_spy_of(100 + number, *place, as_json) for number, place in enumerate(places)]
    (tmp_path / "stacks").write_text(COPIES[copy]("".join(dumps)))
    (found,) = diagnose_files([str(tmp_path)]).findings
    assert (found.id, found.file, found.line) == ("rank-absent", "train.py", 7)


def test_a_log_that_starts_with_a_stack_is_still_read(tmp_path):
    stack = each_line("[rank0]: {}\n")(py_spy_text(100, "step (train.py:44)"))
    (tmp_path / "job.log").write_text(stack + "step\n" * 5000 + watchdog_lines(0, 0, idle=False))
    assert problems(tmp_path) == [("watchdog-timeout",)]
