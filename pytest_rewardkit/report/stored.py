"""Read back what a run, a regrade or a calibration left in a folder."""

import functools
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pytest_rewardkit.errors import ConfigError
from pytest_rewardkit.report.details import Detail
from pytest_rewardkit.report.outputs import DETAILS_FILE
from pytest_rewardkit.tree.digests import rubric_digest
from pytest_rewardkit.tree.layout import scan

FORMAT = 1
CALIBRATION_FILE, RESULTS_FILE, REPORT_FILE = "calibration.json", "results.jsonl", "report.html"
UNCOUNTED = ("not-scored", "ignored", "grader-error")  # statuses that are no score, not even 0


def read(path: Path) -> dict[str, Any]:
    return parse(path.read_bytes(), str(path))


def parse(content: bytes, where: str) -> dict[str, Any]:
    try:
        document = json.loads(content)
    except ValueError as error:
        raise ConfigError(f"{where}: not valid JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ConfigError(f"{where}: this version reads only format {FORMAT}")
    return document


def details_in(folder: Path) -> dict[str, Detail]:
    """Empty if the session died before it could write them."""
    file = folder / DETAILS_FILE
    return json.loads(file.read_bytes()) if file.is_file() else {}


def components(detail: Detail) -> Iterator[Detail]:
    if "criteria" in detail:
        yield detail
    for inner in detail.get("components", ()):
        yield from components(inner["detail"])


def files(details: Mapping[str, Detail]) -> dict[str, Detail]:
    """Each component once, though several keys may have it."""
    return {
        component["file"]: component
        for detail in details.values()
        for component in components(detail)
        if "file" in component
    }


def criteria(details: Mapping[str, Detail]) -> dict[str, Detail]:
    """By `file::name`. The second of one name in a file is `file::name #2`."""
    found, uses = {}, Counter[str]()
    for file, component in files(details).items():
        for criterion in component["criteria"]:
            uses[identity := f"{file}::{criterion['name']}"] += 1
            found[identity if uses[identity] == 1 else f"{identity} #{uses[identity]}"] = criterion
    return found


def reason(criterion: Detail) -> str:
    return str(criterion.get("error") or criterion.get("reasoning", ""))


def uncalibrated(
    calibration: Mapping[str, Any], folder: Path, tree: Path | None = None
) -> dict[str, str]:
    """The criteria whose figures do not describe the tree as it is now, each with the reason."""
    root = (tree or folder / calibration["tests"]).resolve()
    if not root.is_dir():
        return dict.fromkeys(
            calibration["criteria"], "there is no tree to compare with; name it with --tests"
        )
    cache = calibration["cache_in_tests"]
    layout = scan(root, [root / cache if cache else None])
    tree_digest, digest = layout.digest, functools.cache(lambda file: rubric_digest(layout, file))
    stale = {}
    for name, measured in calibration["criteria"].items():
        file = measured["file"]
        if "rubric_digest" not in measured:  # a check or a key may depend on any file
            if tree_digest != calibration["tree_digest"]:
                stale[name] = "the tree has changed since it was measured"
        elif file not in layout.judge_files:
            stale[name] = f"{file} is no longer a judge file"
        elif digest(file) != measured["rubric_digest"]:
            stale[name] = f"the rubric {file} has changed since it was measured"
    return stale


def number(value: float | None, places: int = 4) -> str:
    """For people. None is a statistic that is not defined."""
    if value is None:
        return "undefined"
    shown = round(value, places) + 0.0
    if shown != value and shown in (0, 1):  # 0.996 must not read as full marks
        return number(value, places + 1)
    return f"{shown:.12g}"
