"""Two sweeps a week apart. Both are made from a stored sample, with planted differences."""

import copy
import json
import random
import re

import pytest

from tests.support import DATA, finding_ids, netcfg, netcfg_json, widest_line

SIZES = [2**20, 2**24, 2**28]


def sweep(speed, seed, noise=0.01):
    result = json.loads((DATA / "formats" / "result-v1.json").read_text())
    host = json.loads((DATA / "formats" / "snapshot-v1.json").read_text())
    result |= {"backend": "nccl", "nccl_version": "2.21.5", "ranks": 24, "nodes": 3}
    result |= {"baseline": None, "confirmation": None, "findings": [], "verdict": {}}
    result["hosts"] = [copy.deepcopy(host) | {"hostname": f"gpu-{n}"} for n in range(3)]
    result["environment"] = {"NCCL_IB_TC": "136", "NCCL_IB_SL": "5"}
    scatter = random.Random(seed)

    def point(queue_pairs):
        times = {size: (40 + size / 25e3) / speed(queue_pairs) for size in SIZES}
        launches = [
            [{"bytes": n, "times_us": [t * factor], "wrong": 0} for n, t in times.items()]
            for factor in (scatter.gauss(1, noise) for _ in range(4))
        ]
        sizes = [
            {
                "bytes": n,
                "time_us": t,
                "algbw_gbs": n / t / 1e3,
                "busbw_gbs": n / t / 522,
                "wrong": 0,
            }
            for n, t in times.items()
        ]
        return {
            "settings": {"NCCL_IB_QPS_PER_CONNECTION": str(queue_pairs)},
            "sizes": sizes,
            "launches": [{"samples": samples} for samples in launches],
        }

    return result | {"points": [point(2**n) for n in range(6)]}


def saved(folder, before, after):
    (folder / "before.json").write_text(json.dumps(before))
    (folder / "after.json").write_text(json.dumps(after))
    return "report", "before.json", "after.json"


def a_week_later():
    after = sweep(lambda _: 0.72, seed=2) | {"nccl_version": "2.26.2"}
    after["environment"] = {"NCCL_IB_TC": "0", "NCCL_PROTO": "LL"}
    after["hosts"][2]["hostname"] = "gpu-9"
    for device in after["hosts"][1]["devices"]:
        device["firmware"] = "28.43.2026"
    return after


def headline(folder):
    return re.search("<h1>(.*)</h1>", (folder / "page.html").read_text())[1]


def test_a_drop_is_one_finding_with_what_changed(tmp_path):
    command = (*saved(tmp_path, sweep(lambda _: 1, seed=1), a_week_later()), "--max-regression", 10)
    outputs = ("--html", "page.html", "--plot", "plot.svg")
    report = netcfg_json(*command, *outputs, cwd=tmp_path, expect=1)
    assert finding_ids(report, "error") == ["bandwidth-regression"]
    changes = {change["what"].split(" of ")[0]: change["after"] for change in report["changes"]}
    assert changes == {
        "NCCL_IB_SL": "not set",
        "NCCL_IB_TC": "0",
        "NCCL_PROTO": "LL",
        "NCCL in the run": "2.26.2",
        "nodes replaced": "gpu-9",
        "firmware": "28.43.2026 on gpu-1",
    }
    assert "NCCL_IB_TC: 136 -> 0" in report["findings"][0]["evidence"]
    assert headline(tmp_path) == "Bandwidth is 28% lower in after.json than in before.json."
    shown = netcfg(*command, cwd=tmp_path, expect=1).stdout
    assert shown.count("28.43.2026") == 1
    assert widest_line(shown) <= 80


@pytest.mark.parametrize(
    ("after", "sentence"),
    [
        (sweep(lambda _: 1, seed=3), "No clear change"),
        (sweep(lambda _: 1.2, seed=3), "% higher in after.json"),
        (sweep(lambda pairs: 0.5 if pairs == 1 else 1, seed=3), "for 1 of 6 settings"),
        (sweep(lambda _: 0.93, seed=3, noise=0.25), "too noisy"),
    ],
)
def test_the_page_leads_with_the_change_without_a_gate(after, sentence, tmp_path):
    command = saved(tmp_path, sweep(lambda _: 1, seed=1), after)
    shown = netcfg(*command, "--html", "page.html", cwd=tmp_path).stdout
    assert sentence in headline(tmp_path)
    assert "Nothing that both files record has changed" in shown


def slowed(*factors):
    """By size."""
    after = sweep(lambda _: 1, seed=3)
    for launch in (launch for point in after["points"] for launch in point["launches"]):
        for sample, factor in zip(launch["samples"], factors, strict=True):
            sample["times_us"][0] *= factor
    return after


@pytest.mark.parametrize(("factor", "is_named"), [(1.3, False), (2, True)])
def test_one_launch_shows_only_a_deep_fall_at_one_size(factor, is_named, tmp_path):
    files = sweep(lambda _: 1, seed=1), slowed(1 / factor, factor, 1)
    for point in (point for file in files for point in file["points"]):
        del point["launches"][1:]
    netcfg(*saved(tmp_path, *files), "--html", "page.html", cwd=tmp_path)
    assert ("lower at 16 MiB" in headline(tmp_path)) == is_named


@pytest.mark.parametrize(
    ("factors", "sentence", "severity"),
    [
        ((3, 3, 1.08), r"5\d% lower in after.json than in before.json, over all sizes", "error"),
        ((0.75, 1.33, 1), r"2\d% lower at 16 MiB in after.json", "warning"),
    ],
)
def test_a_fall_at_smaller_sizes_leads_the_page(factors, sentence, severity, tmp_path):
    command = saved(tmp_path, sweep(lambda _: 1, seed=1), slowed(*factors))
    gate = ("--max-regression", 10, "--strict", "--html", "page.html")
    report = netcfg_json(*command, *gate, cwd=tmp_path, expect=1)
    assert "bandwidth-regression" in finding_ids(report, severity)
    assert re.search(sentence, headline(tmp_path))


def test_wrong_data_and_failed_settings_lead_the_page(tmp_path):
    before, after = sweep(lambda _: 1, seed=1), sweep(lambda _: 1, seed=3)
    after["points"][0] = {"settings": after["points"][0]["settings"], "status": "hung"}
    netcfg(*saved(tmp_path, before, after), "--html", "page.html", cwd=tmp_path, expect=None)
    assert headline(tmp_path).startswith("1 of 6 settings failed in after.json.")
    after["points"][1]["sizes"][0]["wrong"] = 7
    netcfg(*saved(tmp_path, before, after), "--html", "page.html", cwd=tmp_path, expect=None)
    assert headline(tmp_path).startswith("The run in after.json gave wrong data")


@pytest.mark.parametrize("lacking", [None, "settings", "sizes"])
def test_the_summary_says_when_only_a_part_was_compared(lacking, tmp_path):
    after = sweep(lambda _: 1, seed=3)
    if lacking == "settings":
        del after["points"][2:]
    for point in after["points"] if lacking == "sizes" else []:
        for entries in (point["sizes"], *(launch["samples"] for launch in point["launches"])):
            entries.pop()
    shown = netcfg(*saved(tmp_path, sweep(lambda _: 1, seed=1), after), cwd=tmp_path).stdout
    assert ("could be compared" in " ".join(shown.split())) == bool(lacking)


@pytest.mark.parametrize(("status", "exit_code"), [("not run", 1), ("hung", 1), (None, 0)])
def test_a_gate_names_the_points_that_it_did_not_check(status, exit_code, tmp_path):
    """Without a status, the later sweep was never asked for the point."""
    after = sweep(lambda _: 1, seed=3)
    last = after["points"].pop()
    if status:
        after["points"].append({"settings": last["settings"], "status": status})
    command = (*saved(tmp_path, sweep(lambda _: 1, seed=1), after), "--max-regression", 10)
    report = netcfg_json(*command, cwd=tmp_path, expect=exit_code)
    assert report["findings"][0]["id"] == "comparison-partial"
    assert report["findings"][0]["evidence"] == ["before.json: all_reduce with qps=32"]
    assert report["findings"][0]["severity"] == ("error" if exit_code else "warning")
