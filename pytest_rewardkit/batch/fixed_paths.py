"""Find where a tree's code names an absolute path, which only a mount can honour."""

import ast
import contextlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_rewardkit.errors import ConfigError
from pytest_rewardkit.sandbox.places import decode
from pytest_rewardkit.tree.layout import Layout

_SCRIPTS = (".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".r", ".R")
_NEVER_RUN = "test.sh"  # it starts the grader


def pattern(places: Iterable[Path]) -> str:
    choices = "|".join(re.escape(str(place)) for place in places)
    return rf"(?<![\w.~}})*])(?:{choices})(?![\w-]|\.\w)"


def find(layout: Layout, places: Iterable[Path]) -> str | None:
    """The first use of one of `places`, as `file:line: path`."""
    named = re.compile(pattern(places))
    for file, text in _code(layout):
        if named.search(text):
            prose = _docstring_lines(text) if file.endswith(".py") else set()
            for number, line in enumerate(text.split("\n"), 1):
                is_code = number not in prose and not line.lstrip().startswith("#")
                if is_code and (found := named.search(line)):
                    return f"{file}:{number}: {found[0]}"
    return None


def refuse(layout: Layout, places: Iterable[Path], cause: str) -> None:
    if found := find(layout, places):
        raise ConfigError(
            f"{found} is hard-coded, and submissions cannot be shown there: {cause}. Use the "
            "`workspace` argument and paths beside __file__, or regrade where mounts are allowed"
        )


def _code(layout: Layout) -> Iterator[tuple[str, str]]:
    for file in layout.stamps:
        if file.endswith((".py", *_SCRIPTS)) and file != _NEVER_RUN:
            yield file, layout.sources.get(file) or decode((layout.root / file).read_bytes())


def _docstring_lines(source: str) -> set[int]:
    with contextlib.suppress(SyntaxError, ValueError):
        return {
            line
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
            for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)
        }
    return set()
