"""Reports as one HTML file each, which loads nothing and runs no script but its own."""

import base64
import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jinja2

from pytest_rewardkit.errors import ConfigError, describe
from pytest_rewardkit.report import heatmap, stored, wording
from pytest_rewardkit.report.details import Detail
from pytest_rewardkit.report.outputs import DETAILS_FILE, RUN_FILE
from pytest_rewardkit.sandbox.files import write_whole

_TEMPLATES = Path(__file__).with_name("templates")
_DIFF_MARKS = {"+": "added", "-": "removed", "@": "hunk"}


def write_run(page: Path, details: dict[str, Any], record: dict[str, Any]) -> None:
    """From the contents of reward-details.json and reward-run.json."""
    files: dict[str, Detail] = {}
    for detail in details.values():  # a named reward repeats the files of its inputs
        for leaf in stored.components(detail):
            files.setdefault(_anchor(leaf), leaf)
    inputs = [
        (inner["name"], inner["detail"])
        for detail in details.values()
        for inner in detail.get("components", ())
    ]
    roots = {key: detail for key, detail in details.items() if (key, detail) not in inputs}
    _write(page, "run.html", keys=list(details), roots=roots, record=record, files=files)


def write_report(folder: Path, page: Path, tree: Path | None = None) -> dict[str, str]:
    """Of a calibration, a regrade or a single run.

    Returns the criteria that the page shows as uncalibrated for `tree`, with the reasons.
    """
    stale: dict[str, str] = {}
    try:
        if (folder / stored.CALIBRATION_FILE).is_file():
            calibration = stored.read(folder / stored.CALIBRATION_FILE)
            stale = stored.uncalibrated(calibration, folder, tree)
            _write(page, "calibration.html", calibration=calibration, stale=stale)
        elif (folder / stored.RESULTS_FILE).is_file():
            _write(page, "regrade.html", map=heatmap.read(folder))
        elif (folder / RUN_FILE).is_file():
            record = stored.read(folder / RUN_FILE)
            write_run(page, json.loads((folder / DETAILS_FILE).read_bytes()), record)
        else:
            raise ConfigError(
                f"{folder} holds none of {RUN_FILE}, {stored.RESULTS_FILE} "
                f"and {stored.CALIBRATION_FILE}"
            )
    except ConfigError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, jinja2.UndefinedError) as error:
        raise ConfigError(f"{folder}: the outputs are damaged: {describe(error)}") from None
    return stale


def _write(page: Path, template: str, **context: Any) -> None:
    if page.is_dir():  # writing would replace it, with all that it holds
        raise IsADirectoryError(f"{page} is a directory; name a file, such as report.html")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"anchor": _anchor, "diff_lines": _diff_lines, "number": stored.number}
    assets = {name: (_TEMPLATES / f"page.{name}").read_text("utf-8") for name in ("css", "js")}
    hashes = {
        name: base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        for name, text in assets.items()
    }
    environment.globals |= {"assets": assets, "hashes": hashes, "wording": wording}
    text = environment.get_template(template).render(context)
    write_whole(page, text.encode(errors="replace"))


def _anchor(component: Mapping[str, Any]) -> str:
    """By content, since two trees may have a file of the same name."""
    return "file-" + hashlib.sha256(json.dumps(component).encode()).hexdigest()[:12]


def _diff_lines(text: str) -> Iterator[tuple[str, str]]:
    """Each line, with its role if it is part of a unified diff."""
    in_diff = False
    for line in text.splitlines():
        in_diff = in_diff or line.startswith(("--- ", "@@ "))
        yield line, _DIFF_MARKS.get(line[:1], "") if in_diff else ""
