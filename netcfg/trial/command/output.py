"""Reads a job's output as it comes: its steps, its losses, and the lines that explain a failure."""

import collections
import math
import re
import threading
import time

import msgspec

from netcfg.errors import NetcfgError
from netcfg.pasted import without_escapes

NEARLY_DONE = 0.9  # Of a bar's total.
_LONGEST_LINE = 4000
_FIRST_LINES, _LAST_LINES = 300, 1000
_SAME_STEP_S = 0.2  # Several ranks may print one step.

_LINE_END = re.compile(rb"[\r\n]")
_MEGATRON = re.compile(r"\biteration +(\d{1,12})/ *(\d{1,12}) \|")
_STEP = re.compile(r"\b(?:global_step|step|iter|iteration)['\"]?[ :=\[]{1,12}(\d{1,12})\b", re.I)
# As in `Epoch 2:  40%|####  | 40/100 [00:04<00:06, 9.8it/s]`. A bar that has no rate yet is new.
_TQDM = re.compile(r"\| *(\d{1,12})/(\d{1,12}) \[[\d:]+<[\d:]+, +\d")
_NEW_BAR = re.compile(r"\| *0/(\d{1,12}) \[[\d:]+<\?")
_EPOCH_HEADING = re.compile(r"\W*epoch[ :=]{0,3}(\d{1,6})(?: ?/ ?\d+| of \d+)?\W*", re.I)
_EPOCH = re.compile(r"\bepoch[ :=\[]{0,3}(\d{1,6})", re.I)
_WORD = re.compile(r"[^\W\d_]{2,}")
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan\b|inf\b)"
_LOSS = re.compile(rf"\b(?:train_)?loss['\"]?[ :=]{{1,12}}(?:['\"]|tensor\()?({_NUMBER})", re.I)
# Before a step's number, these show that the line does not report a training step.
_CHECKPOINTING = re.compile(r"\b(?:resum|restor|load(?:ed|ing)|sav(?:e|ing)|checkpoint)", re.I)
_OTHER_WORK = re.compile(
    r"\b(?:eval|valid|test|sanity|download|fetching|map\b|filter|tokeniz|generating)", re.I
)
_ERROR = re.compile(
    r"Traceback|Error\b|\bERROR\b|NCCL WARN|\bSIG(?:TERM|KILL)\b|on signal \d|failed \(exitcode"
)
# The last words of torchrun and mpirun.
_LAUNCH_FAILED = re.compile(
    r"ChildFailedError|noticed that process rank \d+ with PID|processes exited with non-zero status"
)


class Step(msgspec.Struct, array_like=True):
    """A progress line. Those of one `series` count the same thing."""

    time: float
    number: int
    series: str
    total: int | None = None  # Where the line says at which step the count ends.
    label: str = ""  # The words before a bar.

    @property
    def is_bar(self) -> bool:
        return self.series.startswith("tqdm")


class Loss(msgspec.Struct, array_like=True):
    time: float
    value: float | None  # None: not a finite number.


class Printed(msgspec.Struct):
    steps: list[Step] = []
    losses: list[Loss] = []
    has_error: bool = False
    launch_failed: bool = False


def compile_pattern(flag: str, text: str | None, example: str) -> re.Pattern[str] | None:
    if text is None:
        return None
    fix = f"Put the number in parentheses, as in {flag} '{example}'."
    try:
        pattern = re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise NetcfgError(f"{flag} is not a regular expression: {error}.", fix) from error
    if not pattern.groups:
        raise NetcfgError(f"{flag} has no group.", fix)
    return pattern


class JobOutput:
    """`feed` may be called from other threads. Times are `time.monotonic()`."""

    def __init__(self, progress: re.Pattern[str] | None, loss: re.Pattern[str] | None) -> None:
        self._progress, self._loss = progress, loss
        self._lock, self._has_step = threading.Lock(), threading.Event()
        self._unfinished = {1: b"", 2: b""}
        self._printed = Printed()
        self._last_step = Step(0, -1, "")
        self._first_epoch: int | None = None
        self._heading: int | None = None  # The epoch that a line of its own last announced.
        self._bar_epochs: dict[int, int | None] = {}  # By the bar's total.
        self._whole_run_totals: set[int] = set()  # Of bars that ran on across a heading.
        self._steps_before: dict[int, int] = {}  # By epoch, for plain lines.
        self._furthest = 0
        self._first_lines: list[str] = []
        self._last_lines: collections.deque[str] = collections.deque(maxlen=_LAST_LINES)

    def feed(self, stream: int, chunk: bytes) -> None:
        now = time.monotonic()
        with self._lock:
            *lines, rest = _LINE_END.split(self._unfinished[stream] + chunk)
            # A bar ends its line only when it draws the next one.
            if rest.rstrip().endswith(b"]") and _TQDM.search(rest.decode(errors="replace")):
                lines, rest = [*lines, rest], b""
            self._unfinished[stream] = rest[:_LONGEST_LINE]
            for line in filter(None, lines):
                self._read(without_escapes(line[:_LONGEST_LINE].decode(errors="replace")), now)

    def take(self, wait_s: float) -> Printed:
        """All since the last call. It returns early when a step comes."""
        self._has_step.wait(wait_s)
        with self._lock:
            self._has_step.clear()
            printed, self._printed = self._printed, Printed()
        return printed

    def other_lines(self) -> list[str]:
        """The first and the last of the lines that are not progress."""
        with self._lock:
            rests = [rest.decode(errors="replace") for rest in self._unfinished.values() if rest]
            return [*self._first_lines, *self._last_lines, *rests]

    def _read(self, line: str, now: float) -> None:
        step, last = self._step_in(line, now), self._last_step
        repeated = step and step.number == last.number and now - last.time < _SAME_STEP_S
        if step and not repeated:
            self._printed.steps.append(step)
            self._last_step = step
            self._has_step.set()
        loss = None if repeated else self._loss_in(line, now)
        if loss:
            self._printed.losses.append(loss)
        if not (step or loss):
            room = len(self._first_lines) < _FIRST_LINES
            (self._first_lines if room else self._last_lines).append(line)
            self._printed.has_error |= bool(_ERROR.search(line))
            self._printed.launch_failed |= bool(_LAUNCH_FAILED.search(line))
            if heading := _EPOCH_HEADING.fullmatch(line):
                self._heading = int(heading[1])
            elif bar := _NEW_BAR.search(line):
                self._bar_epochs.pop(int(bar[1]), None)

    def _step_in(self, line: str, now: float) -> Step | None:
        if self._progress:
            match = self._progress.search(line)
            if not match or _CHECKPOINTING.search(line, 0, match.start()):
                return None
            number = (match[1] or "").strip().replace(",", "")
            is_count = number.isdecimal() and len(number) < 16
            return (
                Step(now, self._over_epochs(line, int(number)), "--progress") if is_count else None
            )
        if match := _MEGATRON.search(line):
            return Step(now, int(match[1]), "Megatron", int(match[2]))
        if (match := _TQDM.search(line)) and _is_training(line, match):
            number, total, label = int(match[1]), int(match[2]), line.partition("|")[0]
            if (epoch := self._epoch_of_bar(label, number, total)) is None:
                return Step(now, number, f"tqdm of {total}", total, " ".join(_WORD.findall(label)))
            return Step(now, self._epochs_before(epoch) * total + number, f"tqdm of {total}")
        if (match := _STEP.search(line)) and _LOSS.search(line) and _is_training(line, match):
            return Step(now, self._over_epochs(line, int(match[1])), "step")
        return None

    def _over_epochs(self, line: str, number: int) -> int:
        """A count that falls back as a new epoch begins is one within the epoch."""
        epoch = int(match[1]) if (match := _EPOCH.search(line)) else self._heading
        if epoch is None:
            return number
        if (before := self._steps_before.get(epoch)) is None:
            is_next = epoch > max(self._steps_before, default=epoch)
            falls_back = is_next and number < self._furthest
            before = self._steps_before[epoch] = (self._furthest + (number == 0)) * falls_back
        self._furthest = max(self._furthest, before + number)
        return before + number

    def _epoch_of_bar(self, label: str, number: int, total: int) -> int | None:
        """For a bar that starts again in each epoch: by its label, or the heading as it began."""
        if match := _EPOCH.search(label):
            return int(match[1])
        epoch = self._bar_epochs.setdefault(total, self._heading)
        # The end of an epoch's bar may be read after the next heading, from another pipe.
        if epoch != self._heading and number < NEARLY_DONE * total:
            self._whole_run_totals.add(total)
        return None if total in self._whole_run_totals else epoch

    def _epochs_before(self, epoch: int) -> int:
        """Epochs may count from 0 or from 1."""
        if self._first_epoch is None:
            self._first_epoch = min(epoch, 1)
        return max(epoch - self._first_epoch, 0)

    def _loss_in(self, line: str, now: float) -> Loss | None:
        match = (self._loss or _LOSS).search(line)
        if not match or not (self._loss or _is_training(line, match)):
            return None
        if not self._loss and "train_runtime" in line:  # Trainer's mean over the whole run.
            return None
        try:
            value = float((match[1] or "").rstrip(".,"))
        except ValueError:
            return None
        return Loss(now, value if math.isfinite(value) else None)


def _is_training(line: str, match: re.Match[str]) -> bool:
    return not any(word.search(line, 0, match.start()) for word in (_CHECKPOINTING, _OTHER_WORK))
