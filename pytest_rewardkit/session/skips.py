"""Tell a skip that the author decided on from one that the submission can bring about."""

import ast
import functools
import inspect
import re
from collections.abc import Iterable, Iterator
from typing import Any

import pytest

from pytest_rewardkit.tree.reading import Source

_BRANCHES = (ast.If, ast.IfExp, ast.Try, ast.TryStar, ast.Match, ast.While, ast.BoolOp)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_TOO_LATE_TO_COUNT = ("pytest_collection_modifyitems", "pytest_runtest_setup")
_Mark = tuple[str, str]  # its name, and a pattern for its reason


def declared_ignored(item: pytest.Item, sources: Iterable[str]) -> tuple[bool, bool]:
    """Whether the author skipped it, and whether they expect it to fail, with no condition."""

    def unconditional(mark: pytest.Mark) -> bool:
        if mark.name == "xfail" and (mark.args or "condition" in mark.kwargs):
            return False
        reason = str(mark.kwargs.get("reason", mark.args[0] if mark.args else ""))
        return not reason.startswith("got empty parameter set") and not any(
            name == mark.name and re.fullmatch(pattern, reason, re.S)
            for source in sources
            if f"mark.{mark.name}" in source
            for name, pattern in _conditional_marks(source)
        )

    owners = (getattr(item, "obj", None), *getattr(getattr(item, "cls", None), "__mro__", ()))
    skipped = any(
        getattr(owner, "__dict__", {}).get("__unittest_skip__") and _has_bare_skip(owner)
        for owner in owners
    )
    expected = any(getattr(owner, "__unittest_expecting_failure__", False) for owner in owners)
    return (
        skipped or any(map(unconditional, item.iter_markers("skip"))),
        expected or any(map(unconditional, item.iter_markers("xfail"))),
    )


@functools.cache
def _conditional_marks(text: str) -> set[_Mark]:
    """Those that are made, or used by name, where the program may or may not come."""
    source = Source(text)

    def marks(node: ast.AST, in_branch: bool) -> Iterator[_Mark]:
        if mark := _as_mark(node):
            yield from [mark] if in_branch else ()
        elif isinstance(node, ast.Name) and in_branch:
            yield from filter(None, map(_as_mark, source.assigned.get(node.id, ())))
        elif getattr(node, "name", None) not in _TOO_LATE_TO_COUNT:
            for child in ast.iter_child_nodes(node):
                yield from marks(child, in_branch or _decides_on(node, child, source))

    return set(marks(source.tree, False))


def _decides_on(node: ast.AST, child: ast.AST, source: Source) -> bool:
    if isinstance(node, _FUNCTIONS):  # it may return early
        inside = (found for statement in node.body for found in ast.walk(statement))
        return isinstance(child, ast.stmt) and any(isinstance(one, _BRANCHES) for one in inside)
    loops = [node] if isinstance(node, ast.For) else getattr(node, "generators", ())
    return isinstance(node, _BRANCHES) or any(
        source.constant(loop.iter) in (None, []) or getattr(loop, "ifs", ()) for loop in loops
    )


def _as_mark(node: ast.AST) -> _Mark | None:
    callee = node.func if isinstance(node, ast.Call) else node
    if not (isinstance(callee, ast.Attribute) and callee.attr in ("skip", "xfail")):
        return None
    if not ast.unparse(callee.value).endswith("mark"):
        return None
    if isinstance(node, ast.Call):
        named = [keyword.value for keyword in node.keywords if keyword.arg in ("reason", None)]
        for reason in (*named, *node.args):
            return callee.attr, "".join(
                re.escape(str(part.value)) if isinstance(part, ast.Constant) else ".*"
                for part in (reason.values if isinstance(reason, ast.JoinedStr) else [reason])
            )
    return callee.attr, ""


def _has_bare_skip(owner: Any) -> bool:
    """Only the source tells `unittest.skip` from `unittest.skipIf`."""
    decorators = re.split(
        r"^\s*(?:async def|def|class) ", inspect.getsource(owner), maxsplit=1, flags=re.M
    )[0]
    return bool(re.search(r"@(unittest\.)?skip\b", decorators))
