"""What the source tells of a file that did not load, or that a check runs by itself."""

import ast
import builtins
import re
import sys
from posixpath import basename, dirname

from pytest_rewardkit.tree.layout import Layout

_ASKS_FOR_SCORING = re.compile(
    r"mark\.reward\([^)]*weight|def test\w*\([^)]*\bscore\b"
    r"|@(\w+\.)?criterion|^(rk|criteria|rewardkit)\.[a-z]\w*\(",
    re.M,
)
_STARTS_A_RUNNER = re.compile(r"""["'][^"'\n]*\b(pytest|unittest)\b|\bpytest\.main\(""")
_HARMLESS = {*sys.stdlib_module_names, *dir(builtins), "Path"}  # calls that register nothing


def asks_for_scoring(source: str) -> bool:
    return bool(_ASKS_FOR_SCORING.search(source))


def penalties(source: str) -> float:
    """The sum of the negative weights that it spells out."""
    return sum(map(float, re.findall(r"\bweight\s*=\s*(-\d*\.?\d+)", source)))


def is_helper(source: str) -> bool:
    """Whether it only defines things, so that it has no criteria even when it loads."""

    def only_defines(node: ast.stmt) -> bool:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            decorators = map(ast.unparse, node.decorator_list)
            return all("shared=True" in text or "cache" in text for text in decorators)
        if isinstance(node, ast.Assign | ast.AnnAssign):
            calls = (found.func for found in ast.walk(node) if isinstance(found, ast.Call))
            return all(re.split(r"\W", ast.unparse(call))[0] in _HARMLESS for call in calls)
        return ast.unparse(node).startswith(("import ", "from ", "sys.path.", "print(", "'", '"'))

    try:
        return all(map(only_defines, ast.parse(source).body))
    except (SyntaxError, ValueError):
        return False


def run_by_checks(layout: Layout) -> dict[str, str]:
    """For each test file that a check file starts pytest on, that check file."""
    found = {}
    for check_file in layout.check_files:
        source = layout.sources[check_file]
        if not _STARTS_A_RUNNER.search(source):
            continue
        # A bare name may be that of a file in the workspace.
        before = r"""["'/]""" if "__file__" in source else r"/tests/(\S*/)?"
        for file in set(layout.test_files) - set(layout.check_files):
            names = "|".join(
                map(re.escape, filter(None, (basename(file), basename(dirname(file)))))
            )
            whole_tree = re.search(r"""pytest\b[^\n]*["' ]/tests/?["' ]""", source)
            if whole_tree or re.search(rf"""{before}({names})/?["': ]""", source):
                found[file] = check_file
    return found
