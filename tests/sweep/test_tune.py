"""`netcfg tune` on real gloo workers, with speeds planted in them."""

import json
import shlex
import signal

import pytest

from netcfg.cli.progress import progress
from netcfg.profile.load import load_profile
from netcfg.results.store import load_result
from netcfg.sweep.winner import winning_profile
from tests.support import NETCFG, clean_environment, finding_ids, netcfg, netcfg_json, widest_line
from tests.support.nodes import Process
from tests.support.planted import BEST_KNOBS, KNOB_FACTOR, KNOB_FLAGS, KNOBS_AT_ZERO, with_clock

TUNE = ("tune", "--backend", "gloo", "--iters", 2, "--warmup", 0)
KNOBS = (*TUNE, "--sizes", "4K", *KNOB_FLAGS, "--repeats", 3, "--budget", "1h")


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """One of the values crashes."""
    folder = tmp_path_factory.mktemp("tune")
    crash = "os.environ['GLOO_KNOB_E'] == '2' and os.abort()"
    clock = with_clock(folder, f"10000 * {KNOB_FACTOR}", first=crash)
    files = ("--out", "result.json", "--save-profile", "team.yaml", "--plot", "tune.svg")
    process = netcfg(*KNOBS, *files, "--profile", "lingjun", env=clock | KNOBS_AT_ZERO, cwd=folder)
    return folder, process, json.loads((folder / "result.json").read_text())


def test_the_two_planted_changes_win_and_no_others(tuned):
    _, process, result = tuned
    assert result["verdict"]["best"] == BEST_KNOBS
    assert result["verdict"]["confirmed"]["ratio"] == pytest.approx(1 / 0.6)
    assert finding_ids(result, "error", "warning") == ["search-launch-failed"]
    assert result["complete"]
    assert len(result["points"]) < 3**5 / 4
    chosen = [
        line.split()[1:3] for line in process.stdout.splitlines() if line.startswith("* GLOO")
    ]
    assert dict(chosen) == BEST_KNOBS
    assert widest_line(process.stdout) <= 80


def test_the_profile_has_the_whole_environment_and_its_origin(tuned):
    path = tuned[0] / "team.yaml"
    saved = load_profile(str(path))
    assert saved.env == load_profile("lingjun").env | KNOBS_AT_ZERO | BEST_KNOBS
    assert saved.evidence["based_on"] == "lingjun"
    assert saved.evidence["changed"] == "GLOO_KNOB_B from 0 to 2, GLOO_KNOB_D from 0 to 1"
    assert "+67%" in saved.evidence["verdict"]
    assert "NCCL_IB_TC=136" in netcfg("emit", path).stdout


def test_tuning_a_tuned_profile_keeps_its_record(tuned):
    path = tuned[0] / "team.yaml"
    again = winning_profile(load_result(tuned[0] / "result.json"), load_profile(str(path)), path)
    assert "based on lingjun: GLOO_KNOB_B from 0 to 2" in again.evidence["earlier"]
    assert "+67%" in again.evidence["earlier"]


def test_report_reads_the_result_and_bench_does_not_resume_it(tuned):
    folder, process, _ = tuned
    assert (folder / "tune.svg").exists()
    report = netcfg("report", "result.json", "--html", "page.html", cwd=folder)
    assert report.stdout == process.stdout
    assert "What each variable gains" in (folder / "page.html").read_text()
    quiet = ("--ignore", "search-launch-failed")
    netcfg("report", "result.json", *quiet, "--html", "page.html", cwd=folder)
    assert "GLOO_KNOB_B=2 GLOO_KNOB_D=1 gains +67%" in (folder / "page.html").read_text()
    refused = netcfg("bench", "--resume", "--out", "result.json", cwd=folder, expect=2)
    assert "not a result of netcfg bench" in refused.stderr


def test_an_interrupted_search_says_what_it_knows_and_resumes(tmp_path):
    points = "len(json.load(open('result.json'))['points'])"
    pause = f"os.path.exists('pause') and {points} >= 20 and time.sleep(600)"
    (tmp_path / "pause").touch()
    environment = with_clock(tmp_path, f"10000 * {KNOB_FACTOR}", first=pause) | KNOBS_AT_ZERO
    process = Process(
        [*NETCFG, *KNOBS, "--out", "result.json"], clean_environment(environment), tmp_path
    )
    try:
        process.wait_for(r"\[16/")
        process.popen.send_signal(signal.SIGINT)
        process.wait(130)
        said, command = process.said, process.stderr.splitlines()[-1]
    finally:
        process.close()
    assert "looks best" in said
    assert "not confirmed" in said
    before = json.loads((tmp_path / "result.json").read_text())
    assert (before["complete"], before["verdict"]["best"]) == (False, None)

    (tmp_path / "pause").unlink()
    after = netcfg_json(*shlex.split(command)[1:], env=environment, cwd=tmp_path)
    assert after["verdict"]["best"] == BEST_KNOBS
    assert after["points"][3]["launches"][0] == before["points"][3]["launches"][0]
    assert after["search"]["spent_s"] > before["search"]["spent_s"]


def test_the_budget_ends_a_launch_that_hangs(tmp_path):
    hanging = with_clock(tmp_path, 1, first="time.sleep(3600)")
    arguments = (*TUNE, "--set", "GLOO_X=1", "--budget", "8s", "--deadline", "1h")
    result = netcfg_json(*arguments, env=hanging, cwd=tmp_path, expect=1)
    assert finding_ids(result, "error") == ["budget-too-small"]
    assert result["verdict"]["best"] is None


def test_a_workload_of_many_small_calls_is_not_judged_by_its_largest(tmp_path):
    line = (
        "a:7:7 [0] NCCL INFO {}: opCount 1f sendbuff 0x1 recvbuff 0x1 count {} datatype 7 op 0 "
        "root 0 comm 0x2 [nranks=2] stream 0x3\n"
    )
    log = line.format("AllReduce", 256) * 90 + line.format("AllReduce", 65536) * 10
    (tmp_path / "job.log").write_text(log)
    ticks = "((1000, 1000), (500, 1500))[os.environ.get('GLOO_X') == '1'][len(tensor) > 256]"
    arguments = (*TUNE, "--set", "GLOO_X=1", "--workload", "job.log", "--repeats", 3)
    result = netcfg_json(*arguments, env=with_clock(tmp_path, ticks), cwd=tmp_path)
    assert result["verdict"]["best"] == {"GLOO_X": "1"}
    assert result["verdict"]["confirmed"]["ratio"] == pytest.approx(100 / (45 + 15))


@pytest.mark.parametrize("axes", [(), ("--qps", "2,4")])
def test_where_nothing_can_act_one_launch_says_so(tmp_path, axes):
    result = netcfg_json(*TUNE, "--sizes", "4K", *axes, cwd=tmp_path)
    assert (result["verdict"]["best"], result["points"]) == (None, [])
    assert finding_ids(result, "warning") == ["setting-without-effect"]


def test_a_dry_run_fits_the_budget_and_runs_nothing(tmp_path):
    estimate = netcfg_json(*TUNE, *KNOB_FLAGS, "--budget", "30s", "--dry-run", cwd=tmp_path)
    assert estimate["launches"] > estimate["confirming_launches"] > 0
    assert estimate["estimate_s"] <= 30
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--budget soon", "not a duration"),
        ("--workload absent.log", "Cannot read"),
        ("--workload /dev/null", "no collective"),
        ("--workload job.log --sizes 1M", "Leave out"),
        ("--workload job.log --out job.log", "would replace"),
        ("--qps 0", "1 to 128"),
        ("--resume", "no unfinished"),
        (" ".join(f"--set GLOO_{n}=1" for n in range(17)), "the limit is 16"),
    ],
)
def test_bad_values_exit_2_before_anything_starts(tmp_path, arguments, cause):
    assert cause in netcfg(*TUNE, *arguments.split(), cwd=tmp_path, expect=2).stderr
    assert not list(tmp_path.iterdir())


def test_a_dry_run_says_what_would_waste_the_budget(tmp_path):
    said = netcfg(*TUNE, "--qps", "2,4", "--budget", "6s", "--dry-run", cwd=tmp_path).stdout
    assert "too small to confirm" in said
    assert "setting-without-effect" in said


def test_the_time_left_stays_within_the_budget(capsys):
    with progress() as report:
        report("trying", 0, 10**12, 31)
        report("trying", 1, 10**12, 30)
    assert capsys.readouterr().err.endswith("(30 s left)\n")
