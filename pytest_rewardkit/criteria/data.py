"""Built-ins on JSON."""

import math
import re
from collections.abc import Sequence
from typing import Any, Unpack

from pytest_rewardkit.criteria.builtin import Parsed, Result, add, expect, fails, require, show
from pytest_rewardkit.criteria.registry import Check, CheckOptions
from pytest_rewardkit.sandbox import strict_json
from pytest_rewardkit.sandbox.places import StrPath
from pytest_rewardkit.scoring.aggregate import exact


def json_key_equals(
    path: StrPath, key: str, expected: Any, *, tolerance: float = 0, **options: Unpack[CheckOptions]
) -> Check:
    """The top-level `key` has the value `expected`. Numbers may be off by `tolerance`."""
    require("json_key_equals", (int, float), tolerance=tolerance)

    def run() -> Result:
        (document,) = _documents(path)
        if not isinstance(document, dict):
            return fails(f"{path} holds {show(document)}, not an object")
        return _compare(path, document, [key], expected, tolerance)

    return add("json_key_equals", path, f"{key!r} in {path} is {show(expected)}", run, options)


def json_path_equals(
    path: StrPath,
    json_path: str,
    expected: Any,
    *,
    tolerance: float = 0,
    **options: Unpack[CheckOptions],
) -> Check:
    """The value at a dotted path, such as `a.0.b`, is `expected`."""
    require("json_path_equals", str, json_path=json_path)
    require("json_path_equals", (int, float), tolerance=tolerance)
    return add(
        "json_path_equals",
        path,
        f"{json_path!r} in {path} is {show(expected)}",
        lambda: _compare(path, _documents(path)[0], json_path.split("."), expected, tolerance),
        options,
    )


def _compare(
    path: StrPath, value: Any, steps: Sequence[str], expected: Any, tolerance: float
) -> Result:
    for depth, step in enumerate(steps):
        is_index = isinstance(value, list) and re.fullmatch(r"-?\d+", step)
        if is_index and -len(value) <= int(step) < len(value):
            value = value[int(step)]
        elif isinstance(value, dict) and step in value:
            value = value[step]
        else:
            where = ".".join(steps[:depth]) or "the top level"
            found = f"the keys {show(list(value))}" if isinstance(value, dict) else show(value)
            return fails(f"{path} has no {step!r} at {where}, which has {found}")
    return expect(
        f"{'.'.join(steps)!r} in {path}", value, expected, same(value, expected, tolerance)
    )


def same(found: Any, expected: Any, tolerance: float = 0) -> bool:
    """Equality in which true is not 1, at any depth."""
    if isinstance(found, dict) and isinstance(expected, dict):
        return found.keys() == expected.keys() and all(
            same(found[key], expected[key], tolerance) for key in found
        )
    if isinstance(found, list) and isinstance(expected, list | tuple):
        return len(found) == len(expected) and all(
            same(one, other, tolerance) for one, other in zip(found, expected, strict=True)
        )
    if type(found) in (bool, int, float) and type(expected) in (bool, int, float):
        if isinstance(found, bool) != isinstance(expected, bool):
            return False
        if (
            tolerance
            and not isinstance(found, bool)
            and math.inf not in (abs(found), abs(expected))
        ):
            return -exact(tolerance) <= exact(found) - exact(expected) <= exact(tolerance)
    return bool(found == expected)


def _parse(content: bytes) -> tuple[Any]:
    """In a tuple, since the document may itself be a string."""
    return (strict_json.loads(content.decode("utf-8-sig", errors="replace")),)


_documents = Parsed("JSON", _parse)
