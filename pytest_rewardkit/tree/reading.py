"""What the source tells of a file that did not load, or that a check runs by itself."""

import ast
import builtins
import contextlib
import re
import sys
from collections.abc import Iterator, Sized
from posixpath import basename, dirname

from pytest_rewardkit.tree.layout import Layout

_ASKS_FOR_SCORING = re.compile(
    r"mark\.reward\([^)]*weight|def test\w*\([^)]*\bscore\b"
    r"|@(\w+\.)?criterion|^(rk|criteria|rewardkit)\.[a-z]\w*\(",
    re.M,
)
_HARMLESS = {*sys.stdlib_module_names, *dir(builtins), "Path"}  # calls that register nothing
_REGISTERS_NOTHING = re.compile(r"[\w.]*(cache|dataclass)(\(.*)?|[\w.]*criterion\(.*shared=True.*")
_RUNS = re.compile(r"command_\w+|run|call|check_call|check_output|Popen|system")
_TEST_RUNNER = re.compile(r"""["' /](pytest|unittest)["' ]""")
_TREE = r"""(?<![\w.}/])(?<!\+ ["'])/tests"""  # and not ./tests, or the workspace's


def asks_for_scoring(source: str) -> bool:
    return bool(_ASKS_FOR_SCORING.search(source))


class Source:
    """A file with a syntax error is taken for an empty one."""

    def __init__(self, text: str) -> None:
        try:
            self.tree = ast.parse(text)
        except (SyntaxError, ValueError):
            self.tree = ast.Module([], [])
        self.assigned: dict[str, list[ast.expr]] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    self.assigned.setdefault(ast.unparse(target), []).append(node.value)

    def constant(self, node: ast.expr) -> object:
        """The value of a literal, or of a name that is only ever given one. Otherwise None."""
        values = self.assigned.get(node.id, []) if isinstance(node, ast.Name) else [node]
        with contextlib.suppress(ValueError, TypeError):
            (only,) = values
            return ast.literal_eval(only)
        return None

    def spelt_out(self, node: ast.AST) -> str:
        """Its text, and that of everything which the names in it were given."""
        nodes = [node]
        for each in nodes:
            names = (found.id for found in ast.walk(each) if isinstance(found, ast.Name))
            values = (value for name in names for value in self.assigned.get(name, ()))
            nodes += [value for value in dict.fromkeys(values) if value not in nodes]
        return "\n".join(map(ast.unparse, nodes))

    def penalties(self, node: ast.AST | None = None) -> float:
        """The sum of its negative weights, as far as they can be told without running it."""
        node = node or self.tree
        if isinstance(node, ast.keyword) and node.arg == "weight":
            weight = self.constant(node.value)
            return min(0, weight) if isinstance(weight, int | float) else 0
        total = sum(map(self.penalties, ast.iter_child_nodes(node)))
        for loop in [node] if isinstance(node, ast.For) else getattr(node, "generators", ()):
            total *= len(over) if isinstance(over := self.constant(loop.iter), Sized) else 1
        return total

    def is_helper(self) -> bool:
        """Whether it only defines things, so that it has no criteria even when it loads."""
        return bool(self.tree.body) and all(map(_only_defines, self.tree.body))

    def test_runs(self) -> list[str]:
        """The calls that start a test runner, and those that copy files for it."""
        runs, copies = [], []
        for call in (node for node in ast.walk(self.tree) if isinstance(node, ast.Call)):
            callee = ast.unparse(call.func)
            name = callee.rpartition(".")[2]
            if callee == "pytest.main":
                runs.append(self.spelt_out(call))
            elif _RUNS.fullmatch(name) and _TEST_RUNNER.search(text := self.spelt_out(call)):
                runs.append(text)
            elif name.startswith("copy"):
                copies.append(self.spelt_out(call))
        return runs and runs + copies


def _only_defines(node: ast.stmt) -> bool:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return all(_REGISTERS_NOTHING.fullmatch(ast.unparse(one)) for one in node.decorator_list)
    if isinstance(node, ast.Assign | ast.AnnAssign):
        calls = (found.func for found in ast.walk(node) if isinstance(found, ast.Call))
        return all(re.split(r"\W", ast.unparse(call))[0] in _HARMLESS for call in calls)
    return ast.unparse(node).startswith(("import ", "from ", "sys.path.", "print(", "'", '"'))


def run_by_checks(layout: Layout) -> Iterator[tuple[str, str]]:
    """Each test file that a check file starts a test runner on, with that check file."""
    tests = sorted(set(layout.test_files) - set(layout.check_files))
    for check_file in layout.check_files if tests else ():
        source = layout.sources[check_file]
        for text in Source(source).test_runs() if re.search("pytest|unittest", source) else ():
            for file in tests:
                named = (basename(file), basename(dirname(file)))
                names = "|".join(map(re.escape, filter(None, named)))
                beside = rf"""|["'/]({names})""" if "__file__" in text else ""
                if re.search(rf"""({_TREE}|{_TREE}/(\S*/)?({names}){beside})/?["': ]""", text):
                    yield file, check_file
