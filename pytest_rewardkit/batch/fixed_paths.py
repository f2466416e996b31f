"""Find where code names an absolute path, which only a mount can honour."""

import ast
import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_rewardkit.batch.script import SCRIPT
from pytest_rewardkit.sandbox.places import decode
from pytest_rewardkit.tree.layout import Layout

_CODE = re.compile(
    r"\.(py|sh|bash|[mc]?js|ts|rb|pl|r|jl|go|rs|c|cpp|java|sql|mk|ini|cfg)$"
    r"|(^|/)(makefile|pyproject\.toml|pytest\.toml)$",
    re.IGNORECASE,
)
_READ_BYTES = 1 << 20
_INSTALLED = (".git", ".venv", "venv", "node_modules", "site-packages")
_FOLLOWED_KEYS = ("files", "reference", "cwd", "atif-trajectory", "atif_trajectory")
_RUNS_OTHER_CODE = (
    r"command_|subprocess|os\.(system|popen)|importlib|runpy|sys\.path|\bexec\(|\b[Ww]orker\b"
)


def in_tree(layout: Layout, places: Iterable[Path], agents: Iterable[str] = ()) -> str | None:
    """The first use of one of `places`, as `file:line: path`. `agents` are judge files."""
    code = _code(layout.root, (file for file in layout.stamps if file != SCRIPT))
    return _first(code, places) or _first(_instructions(layout, agents), places)


def in_workspace(layout: Layout, workspace: Path, places: Iterable[Path]) -> str | None:
    """The same for a submission's own programs, if the tree may run them."""
    may_run = layout.test_files or layout.mentions(_RUNS_OTHER_CODE)
    return _first(_code(workspace, _own_files(workspace)), places) if may_run else None


def _first(texts: Iterable[tuple[str, str]], places: Iterable[Path]) -> str | None:
    choices = "|".join(re.escape(str(place)) for place in places)
    named = re.compile(rf"(?<![\w.~}})*])(?:{choices})(?![\w-]|\.\w)")
    for file, text in texts if choices else ():
        if named.search(text):
            prose = _docstring_lines(text) if file.endswith(".py") else set()
            for number, line in enumerate(text.split("\n"), 1):
                is_code = number not in prose and not line.lstrip().startswith(("#", "//"))
                if is_code and (found := named.search(line)):
                    return f"{file}:{number}: {found[0]}"
    return None


def _code(root: Path, files: Iterable[str]) -> Iterator[tuple[str, str]]:
    for file in files:
        is_code = _CODE.search(file)
        if is_code or "." not in os.path.basename(file):
            with contextlib.suppress(OSError), open(root / file, "rb") as opened:
                content = opened.read(_READ_BYTES)
                if is_code or content.startswith(b"#!"):
                    yield file, decode(content)


def _own_files(workspace: Path) -> Iterator[str]:
    for folder, directories, files in os.walk(workspace):
        directories[:] = sorted(set(directories).difference(_INSTALLED))
        for path in (os.path.join(folder, name) for name in sorted(files)):
            if os.path.isfile(path) and not os.path.islink(path):
                yield os.path.relpath(path, workspace)


def _instructions(layout: Layout, agents: Iterable[str]) -> Iterator[tuple[str, str]]:
    """An agent goes where its words send it. Only the paths among its settings follow a copy."""
    for file in agents:
        table = layout.judge_files[file]
        settings = table["judge"] if isinstance(table.get("judge"), dict) else {}
        judge = {key: value for key, value in settings.items() if key not in _FOLLOWED_KEYS}
        template = os.path.basename(str(judge.pop("prompt_template", "")))
        yield file, json.dumps([judge, table.get("criterion")], default=str).replace("\\n", " ")
        for name in layout.stamps:
            if os.path.basename(name) == template:
                yield name, decode((layout.root / name).read_bytes())


def _docstring_lines(source: str) -> set[int]:
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        return {
            line
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
            for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)
        }
    return set()
