"""A Python launcher: what it puts in os.environ, and its dicts of variables. It is never run."""

import ast
import re
import warnings
from collections.abc import Iterator

from netcfg.envfiles import faults
from netcfg.envfiles.job import LOCAL_MASTERS, Job
from netcfg.envfiles.source import Source, is_name
from netcfg.envfiles.written import Written, assignments, is_candidate
from netcfg.errors import NetcfgError
from netcfg.nccl.settings import Setting

_ENVIRON = "os.environ"
_CONDITIONAL = (ast.If, ast.IfExp, ast.For, ast.While, ast.ExceptHandler, ast.Match)
_COMMAND_LINE = re.compile(r"(?:\bexport|(?:^|\s)-[ex]|--env)[ =]\w+=|^\w+=\S*(?:$| \w+=| \S*run )")
_LOCAL_RANK = re.compile(r"local_?rank|SLURM_LOCALID", re.IGNORECASE)
_UNREAD = "What this program sets in other ways, and the variables that it is started with."


def read_python(source: Source) -> tuple[list[Job], Written]:
    """A job for os.environ and for each dict of variables, and every assignment that was seen."""
    reader = _Reader(source.name)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of its invalid escapes, which are not our concern.
            reader.visit(ast.parse(source.text), conditional=False)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        place = f"{source.name}:{error.lineno}" if isinstance(error, SyntaxError) else source.name
        reason = getattr(error, "msg", "it is nested too deeply")
        raise NetcfgError(
            f"{place} cannot be parsed by this Python: {reason.rstrip('.?')}.",
            "Correct it, or run netcfg with the Python that the program is written for.",
        ) from error
    jobs = [job for job in reader.jobs.values() if any(map(is_candidate, job.settings))]
    for job in jobs:
        master = job.settings.get("MASTER_ADDR")
        if master and master.value in LOCAL_MASTERS:
            job.nodes = 1
    return jobs, [(name, setting) for name, setting in reader.written if is_candidate(name)]


class _Reader:
    def __init__(self, file: str) -> None:
        self._file = file
        self.jobs: dict[str, Job] = {}  # By the expression that holds the variables.
        self.written: Written = []
        self._taken: set[ast.AST] = set()
        self._constants: dict[str, str | None] = {}

    def visit(self, node: ast.AST, conditional: bool) -> None:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            return  # A docstring.
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self._assign(target, node.value, conditional)
        elif isinstance(node, ast.Call):
            self._call(node, conditional)
        elif isinstance(node, ast.Dict):
            self._add_all(f"line {node.lineno}", node, conditional)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            self._command_line(node.value, node)
        is_branch = isinstance(node, _CONDITIONAL) and not _is_main_guard(node)
        for child in ast.iter_child_nodes(node):
            self.visit(child, conditional or is_branch)

    def _assign(self, target: ast.expr, value: ast.expr, conditional: bool) -> None:
        if isinstance(target, ast.Subscript):
            self._add(_holder(target.value), target.slice, value, conditional)
        elif isinstance(value, ast.Dict):
            self._add_all(_holder(target), value, conditional)
        elif isinstance(target, ast.Name):
            is_constant = target.id.isupper() and target.id not in self._constants
            self._constants[target.id] = self._text(value) if is_constant else None

    def _call(self, call: ast.Call, conditional: bool) -> None:
        function, arguments = call.func, call.args
        method = getattr(function, "attr", None) or getattr(function, "id", "")
        owner = _holder(function.value) if isinstance(function, ast.Attribute) else _ENVIRON
        if method in ("setdefault", "putenv", "setenv") and len(arguments) == 2:
            holder = owner if method == "setdefault" else _ENVIRON
            self._add(holder, arguments[0], arguments[1], conditional)
        if method == "update" and arguments and isinstance(arguments[0], ast.Dict):
            self._add_all(owner, arguments[0], conditional)
        fields = {keyword.arg: keyword.value for keyword in call.keywords}
        if "name" in fields and "value" in fields:  # As Kubernetes' V1EnvVar takes them.
            self._add(f"line {call.lineno}", fields["name"], fields["value"], conditional)
        for keyword in call.keywords if method in ("dict", "update") else ():
            key = ast.Constant(keyword.arg, lineno=keyword.lineno)
            holder = owner if method == "update" else f"line {call.lineno}"
            self._add(holder, key, keyword.value, conditional)

    def _add_all(self, holder: str, table: ast.Dict, conditional: bool) -> None:
        if table in self._taken:
            return
        self._taken.add(table)
        for key, value in _entries(table):
            self._add(holder, key, value, conditional)

    def _add(self, holder: str, key: ast.expr, value: ast.expr, conditional: bool) -> None:
        name = self._text(key) or ""
        if not (is_name(name) and name.isupper()):
            return
        text = self._text(value)
        is_prose = text is not None and " " in text.strip() and holder != _ENVIRON
        setting = Setting(None if is_prose else text, self._file, key.lineno)
        self.written.append((name, setting))
        job = self.jobs.setdefault(holder, Job(self._file, holder, unread=[_UNREAD]))
        earlier = job.settings.get(name, setting)
        is_certain = not conditional and earlier.value == setting.value
        job.settings[name] = setting if is_certain else Setting(None, self._file, key.lineno)
        if name == "NCCL_IB_HCA" and _LOCAL_RANK.search(ast.unparse(value)):
            job.findings.append(faults.hca_by_rank(self._file, key.lineno))

    def _text(self, node: ast.expr) -> str | None:
        match node:
            case ast.Constant(value=str() | int() as value):
                return str(value)
            case ast.Name(id=name):
                return self._constants.get(name)
            case ast.Call(func=ast.Name(id="str"), args=[argument]):
                return self._text(argument)
        return None

    def _command_line(self, text: str, node: ast.Constant) -> None:
        """A string that holds a script, or one of a command's arguments."""
        for offset, line in enumerate(text.split("\n")):
            if _COMMAND_LINE.search(line.strip()) and not line.lstrip().startswith("#"):
                number = min(node.lineno + offset, node.end_lineno or node.lineno)
                for name, value in assignments(line):
                    self.written.append((name, Setting(value, self._file, number)))


def _entries(table: ast.Dict) -> Iterator[tuple[ast.expr, ast.expr]]:
    pairs = [(key, value) for key, value in zip(table.keys, table.values, strict=True) if key]
    fields = {key.value: value for key, value in pairs if isinstance(key, ast.Constant)}
    if "name" in fields and "value" in fields:
        yield fields["name"], fields["value"]
    yield from pairs


def _holder(node: ast.expr) -> str:
    text = ast.unparse(node)
    return _ENVIRON if text.endswith("environ") else text[:60]


def _is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
