"""The digest of a rubric: when it changes, what was measured of the judge no longer holds."""

import hashlib
import json
import os
from collections.abc import Iterator
from fnmatch import fnmatch
from typing import Any

from pytest_rewardkit.sandbox.places import Places, within
from pytest_rewardkit.tree.layout import Layout


def rubric_digest(layout: Layout, file: str) -> str:
    """Of the judge file's meaning, with its template and its references."""
    table = layout.judge_files[file]
    stamps = [
        (name, stamp.size, stamp.digest)
        for path in sorted(set(_named_in_tree(layout, file)))
        for name, stamp in sorted(layout.stamps.items())
        if _covers(path, name)
    ]
    return hashlib.sha256(
        json.dumps([table, stamps], sort_keys=True, default=str).encode()
    ).hexdigest()


def _named_in_tree(layout: Layout, file: str) -> Iterator[str]:
    table = layout.judge_files[file]
    judge = table["judge"] if isinstance(table.get("judge"), dict) else {}
    named = [str(judge[key]) for key in ("prompt_template", "reference") if key in judge]
    for holder in [judge, *_listed(table, "criterion")]:
        named += filter(os.path.isabs, map(str, _listed(holder, "files")))
    for path in named:
        located = Places(tree=layout.root).locate(path, base=(layout.root / file).parent)
        if (relative := layout.relative(located)) is not None:
            yield relative


def _covers(path: str, name: str) -> bool:
    """A glob stands for all that it could match."""
    pattern = path.replace("**/", "*")
    return within(f"/{name}", f"/{path}") or fnmatch(name, pattern) or fnmatch(name, f"{pattern}/*")


def _listed(table: object, key: str) -> list[Any]:
    """The file may be invalid, which is for its reader to say."""
    found = table.get(key) if isinstance(table, dict) else None
    return found if isinstance(found, list) else []
