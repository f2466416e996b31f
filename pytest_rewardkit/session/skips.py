"""Tell a skip that the author decided on from one that the submission can bring about."""

import ast
import functools
import inspect
import re
from collections.abc import Iterable, Iterator
from typing import Any

import pytest

_BRANCHES = (ast.If, ast.IfExp, ast.Try, ast.TryStar, ast.Match, ast.While, ast.BoolOp, ast.Lambda)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_ANY_REASON = object()


def declared_ignored(item: pytest.Item, sources: Iterable[str]) -> tuple[bool, bool]:
    """Whether the author skipped it, and whether they expect it to fail, with no condition."""

    def unconditional(mark: pytest.Mark) -> bool:
        if mark.name == "xfail" and (mark.args or "condition" in mark.kwargs):
            return False
        reason = str(mark.kwargs.get("reason", mark.args[0] if mark.args else ""))
        return not reason.startswith("got empty parameter set") and not any(
            _conditional_marks(source) & {(mark.name, reason), (mark.name, _ANY_REASON)}
            for source in sources
            if f"mark.{mark.name}" in source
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
def _conditional_marks(source: str) -> set[tuple[str, object]]:
    """The names and reasons of the marks that are made in a branch or in a function."""

    def marks(node: ast.AST, in_branch: bool) -> Iterator[tuple[str, object]]:
        callee = node.func if isinstance(node, ast.Call) else node
        if isinstance(callee, ast.Attribute) and ast.unparse(callee.value).endswith("mark"):
            if in_branch:
                yield callee.attr, _reason(node)
            if callee.attr in ("skip", "xfail"):
                return
        for child in ast.iter_child_nodes(node):
            in_body = isinstance(node, _FUNCTIONS) and isinstance(child, ast.stmt)
            yield from marks(child, in_branch or in_body or isinstance(node, _BRANCHES))

    try:
        return set(marks(ast.parse(source), False))
    except (SyntaxError, ValueError):  # then it has never run
        return set()


def _reason(node: ast.AST) -> object:
    if not isinstance(node, ast.Call):
        return ""
    named = [keyword.value for keyword in node.keywords if keyword.arg in ("reason", None)]
    for given in (*named, *node.args):
        return str(given.value) if isinstance(given, ast.Constant) else _ANY_REASON
    return ""


def _has_bare_skip(owner: Any) -> bool:
    """Only the source tells `unittest.skip` from `unittest.skipIf`."""
    decorators = re.split(
        r"^\s*(?:async def|def|class) ", inspect.getsource(owner), maxsplit=1, flags=re.M
    )[0]
    return bool(re.search(r"@(unittest\.)?skip\b", decorators))
