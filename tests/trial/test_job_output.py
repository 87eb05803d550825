"""What is read from a job's lines, and concluded from its steps and losses. No job runs here."""

import math
import random

import pytest
from tqdm import tqdm

from netcfg.trial.command.cost import best_interval_s, share_lost
from netcfg.trial.command.history import Exit, History, Injection
from netcfg.trial.command.judge import judge
from netcfg.trial.command.output import Loss, Step
from netcfg.trial.command.plan import CommandPlan, command_faults
from netcfg.trial.command.run import job_output

MEGATRON = (
    " [2025-03-01 10:00:00] iteration       20/  500000 | consumed samples:  5120 | elapsed time "
    "per iteration (ms): 812.4 | lm loss: 7.250000E+00 | loss scale: 1.0 | grad norm: 2.1 |\n"
)
BAR = "\r{}  4%|\u258d         | {}/500 [00:12<04:48,  1.66it/s]"
NEW_BAR = "\r  0%|          | 0/500 [00:00<?, ?it/s]"


def epoch_lines(*counts):
    return "".join(f"Epoch [{epoch}/9], Step [{step}/10], Loss: 2\n" for epoch, step in counts)


@pytest.mark.parametrize(
    ("printed", "steps", "losses"),
    [
        (MEGATRON, [20], [7.25]),
        (f"[default7]:\x1b[32m{MEGATRON}".replace("\n", "\r\n"), [20], [7.25]),
        ("  successfully loaded checkpoint from /ckpt at iteration 20\n", [], []),
        (" validation loss at iteration 20 | lm loss value: 7.1E+00 |\n", [], []),
        (NEW_BAR + BAR.format("", 21), [21], []),
        (BAR.format("", 20) + "\r   \r{'loss': 1.5, 'epoch': 0.04}\n", [20], [1.5]),
        ("{'loss': '1.5', 'grad_norm': '2'}\n{'eval_loss': 9.0}\n", [], [1.5]),
        ("{'train_runtime': 9.1, 'train_loss': 2.5}\n", [], []),
        (BAR.format("Loading checkpoint shards:", 2) + BAR.format("Map:", 3), [], []),
        (BAR.format("Epoch 1:", 499) + BAR.format("Epoch 2:", 1), [499, 501], []),
        (
            f"Epoch 1/3\n{NEW_BAR}{BAR.format('', 9)}\nEpoch 2/3\n{NEW_BAR}{BAR.format('', 9)}",
            [9, 509],
            [],
        ),
        (f"Epoch 1/3\n{NEW_BAR}{BAR.format('', 9)}\nEpoch 2/3\n{BAR.format('', 10)}", [9, 10], []),
        (
            f"{NEW_BAR}\nEpoch 1\n{BAR.format('', 9)}\nEpoch 2\n{BAR.format('', 260)}"
            f"{NEW_BAR}\nEpoch 2\n{BAR.format('', 251)}",
            [9, 260, 251],
            [],
        ),
        (
            f"Epoch 1\n{BAR.format('', 9)}\nEpoch 2\n{BAR.format('', 500)}"
            f"{NEW_BAR}{BAR.format('', 9)}",
            [9, 500, 509],
            [],
        ),
        (
            epoch_lines((1, 1), (1, 10), (2, 1), (2, 4), (2, 1), (1, 1)),
            [1, 10, 11, 14, 11, 1],
            [2] * 6,
        ),
        (epoch_lines((0, 0), (0, 9), (1, 0), (1, 9), (2, 0)), [0, 9, 10, 19, 20], [2] * 5),
        (epoch_lines((4, 39), (5, 41), (5, 44), (4, 31), (1, 1)), [39, 41, 44, 31, 1], [2] * 5),
        ("[titan] INFO - step: 30  loss:  6.5  memory: 40GiB\n", [30], [6.5]),
        ("step 7 loss nan\n", [7], [None]),
        ("Step 3 of the installer\n", [], []),
    ],
)
@pytest.mark.parametrize("chunk_bytes", [1, 4096])
def test_common_progress_lines_need_no_pattern(printed, steps, losses, chunk_bytes):
    output, content = job_output(CommandPlan(faults=[])), printed.encode()
    for start in range(0, len(content), chunk_bytes):
        output.feed(1, content[start : start + chunk_bytes])
    read = output.take(0)
    assert [step.number for step in read.steps] == steps
    assert [loss.value for loss in read.losses] == losses


def test_a_real_tqdm_bar_is_read():
    output = job_output(CommandPlan(faults=[]))
    for done in (5, 6):
        output.feed(2, f"\r{tqdm.format_meter(done, 50, 12.0, postfix='loss=0.5')}".encode())
    assert [step.number for step in output.take(0).steps] == [5, 6]


def judged(before, after, loss_of=None, restart=True, exit_code=0, stop="ended", idle_s=0, **plan):
    """A step takes 1 s, the fault follows the last of `before`, and the job is down for 50 s."""
    fault_at = before[-1] - before[0] + 10.5
    times = [step - before[0] + 10 for step in before]
    times += [step - after[0] + fault_at + 50 for step in after]
    steps = [Step(time, step, "step") for time, step in zip(times, [*before, *after], strict=True)]
    history = History(
        now=times[-1] + 1 + idle_s,
        series={"step": steps, "tqdm of 9": [Step(1, 9, "tqdm of 9")]},
        losses=[Loss(s.time, loss_of(s.number, s.time > fault_at)) for s in steps if loss_of],
        injections=[
            Injection(["kill:1@9"], [1], fault_at, None, fault_at + 9 if restart else None)
        ],
        exits={0: Exit("node1", exit_code, times[-1] + 1)} if stop == "ended" else {},
    )
    return judge(CommandPlan(faults=command_faults(["kill:1@9"]), **plan), history, stop, [[]])


@pytest.mark.parametrize(
    ("before", "after", "restart", "steps_lost", "began_again"),
    [
        (range(1, 26), range(21, 40), True, 5, False),
        (range(26), range(20, 40), True, 6, False),
        (range(1, 26), range(26, 40), True, 0, False),
        (range(10, 260, 10), range(210, 400, 10), True, 50, False),
        (range(1001, 1026), range(1001, 1040), True, 25, False),
        (range(1, 26), range(21, 40), False, 5, False),
        (range(1, 26), range(1, 40), True, 25, True),
        (range(26), range(40), True, 26, True),
        (range(10, 260, 10), range(10, 400, 10), True, 250, True),
    ],
)
def test_lost_steps_are_counted(before, after, restart, steps_lost, began_again):
    run, findings = judged(before, after, restart=restart)
    assert (run.recovered, run.downtime_s, run.steps_lost) == (True, 50, steps_lost)
    assert (bool(findings), run.verified) == (began_again, False)


@pytest.mark.parametrize(
    ("after", "options", "words"),
    [
        (range(26, 28), {"restart": False}, "no rank was started again"),
        (range(21, 40), {"exit_code": 1}, "but then exited with code 1"),
        (range(21, 23), {}, "before it was back at 25"),
        (range(21, 40), {"stop": "deadline", "idle_s": 99}, "but then none for"),
    ],
)
def test_a_few_steps_are_no_recovery(after, options, words):
    run, _ = judged(range(1, 26), after, **options)
    assert not run.recovered
    assert words in run.failure


def test_a_fault_at_the_first_line_cannot_show_a_fresh_start():
    run, findings = judged(range(100, 101), range(100, 500, 100))
    assert (run.recovered, run.steps_lost) == (True, 100)
    assert [(found.id, found.severity) for found in findings] == [
        ("trial-fault-too-early", "warning")
    ]


@pytest.mark.parametrize(
    ("broken", "lost"),
    [(range(27, 99), True), (range(27, 29), False), ([21], False), ([39], False)],
)
def test_a_loss_that_stays_nan_is_lost_training(broken, lost):
    run, findings = judged(
        range(1, 26),
        range(21, 40),
        lambda step, again: None if again and step in broken else 9 / step,
    )
    assert (run.verified, len(findings)) == (not lost, lost)


def bar(total, numbers, start_s, step_s=1, label=""):
    return [Step(start_s + step_s * n, n, f"tqdm of {total}", total, label) for n in numbers]


def judged_bars(fault_at, restarted, *bars):
    end = max(one[-1].time for one in bars) + 1
    history = History(
        now=end,
        series={one[0].series: one for one in bars},
        injections=[Injection(["kill:1@9"], [1], fault_at, None, restarted)],
        exits={0: Exit("node1", 0, end)},
    )
    return judge(CommandPlan(faults=command_faults(["kill:1@9"])), history, "ended", [[]])[0]


@pytest.mark.parametrize(("step_s", "steps_lost"), [(1, 5), (0.1, None)])
def test_a_shorter_bar_at_the_same_pace_goes_on_from_a_checkpoint(step_s, steps_lost):
    run = judged_bars(25.5, 30, bar(50, range(1, 26), 0), bar(30, range(1, 31), 40, step_s))
    assert (run.recovered, run.steps_lost) == (bool(steps_lost), steps_lost)


def test_a_bar_gets_shorter_with_each_restart():
    bars = bar(40, range(1, 16), 0), bar(30, range(1, 24), 20), bar(10, range(1, 11), 50)
    faults = [Injection(["kill:1@9"], [1], at, None, at + 3) for at in (15.5, 43.5)]
    series = {one[0].series: one for one in bars}
    history = History(now=61, series=series, injections=faults, exits={0: Exit("node1", 0, 61)})
    run, _ = judge(CommandPlan(faults=command_faults(["kill:1@9"])), history, "ended", [[]])
    assert (run.recovered, run.steps_lost, run.steps) == (True, 5 + 3, 40)


@pytest.mark.parametrize(("total", "label"), [(30, "Predicting"), (10, "")])
def test_the_bar_of_later_work_is_no_recovery(total, label):
    later = bar(total, range(1, total + 1), 40, label=label)
    assert not judged_bars(25.5, 30, bar(50, range(1, 26), 0), later).recovered


@pytest.mark.parametrize(("total", "drawn"), [(12, 12), (5, 4)])
def test_a_long_preparation_is_not_taken_for_the_training(total, drawn):
    training = bar(60, range(1, 11), 100) + bar(60, range(6, 61), 140)
    run = judged_bars(110.5, 120, bar(total, range(1, drawn + 1), 0, 5), training)
    assert (run.steps_lost, run.steps) == (5, 60)


def test_the_training_bar_counts_and_not_one_before_it_or_inside_it():
    loading, evaluation = bar(200, range(1, 199), 0, 0.01), bar(30, range(1, 26), 20, 0.1)
    training = bar(60, range(1, 11), 10) + bar(60, range(6, 61), 40)
    run = judged_bars(23, 30, loading, training, evaluation)
    assert (run.steps_lost, run.steps) == (5, 60)


def test_a_fault_after_the_last_step_shows_nothing():
    assert "only after the last step" in judged_bars(61, None, bar(60, range(1, 61), 0)).failure


@pytest.mark.parametrize("seed", range(20))
def test_noisy_losses_tell_a_restored_model_from_a_fresh_one(seed):
    draw = random.Random(seed)

    def training(loss_of):
        return judged(range(1, 201), range(151, 260), loss_of)[0].job.outages[0].training

    def curve(step):
        return 2 + 8 * math.exp(-step / 40) + draw.gauss(0, 0.4)

    assert training(lambda step, _: curve(step)) == "continued"
    assert training(lambda step, again: curve(step - 150 * again)) == "began again"
    assert training(lambda step, again: None if again else curve(step)) == "diverged"
    assert training(lambda *_: draw.gauss(2, 0.4)) == "unknown"


def test_the_estimate_matches_a_simulated_run_and_its_interval_is_the_best():
    checkpoint_s, downtime_s, mtbf_s, draw = 60, 300, 4 * 3600, random.Random(0)
    interval_s = best_interval_s(checkpoint_s, mtbf_s)
    elapsed_s = saved_s = 0
    for _ in range(50_000):
        lifetime_s = draw.expovariate(1 / mtbf_s)
        elapsed_s += lifetime_s
        saved_s += max(lifetime_s - downtime_s, 0) // (interval_s + checkpoint_s) * interval_s
    shares = [share_lost(interval_s * f, checkpoint_s, downtime_s, mtbf_s) for f in (1, 0.95, 1.05)]
    assert shares[0] == pytest.approx(1 - saved_s / elapsed_s, rel=0.02)
    assert shares[0] == min(shares)


def test_the_estimate_is_given_in_the_jobs_steps():
    plan = {"mtbf_s": 8 * 3600, "checkpoint_s": 25, "checkpoint_every": 100}
    cost = judged(range(1, 26), range(21, 40), **plan)[0].job.cost
    assert cost.best_interval_steps == pytest.approx(math.sqrt(2 * 25 * 8 * 3600), rel=0.02)
    assert cost.downtime_share < cost.best_share < 0.05 < 0.2 < cost.share
