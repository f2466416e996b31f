"""Grade one tree or several, as the launcher and `run` do."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from pytest_rewardkit.errors import ConfigError, GraderError
from pytest_rewardkit.report import outputs
from pytest_rewardkit.sandbox.scratch import run_folder
from pytest_rewardkit.session import engine
from pytest_rewardkit.session.ini import ini_values, refuse_sample_workspace
from pytest_rewardkit.session.launch import launch
from pytest_rewardkit.settings import DEFAULT_OUT, read_settings


def grade_trees(
    trees: Sequence[str | Path],
    values: Mapping[str, Any],
    workers: int = 1,
    extra: Sequence[str] = (),
    *,
    prefixed: bool = False,
    **launching: Any,
) -> dict[str, engine.Result]:
    """The results by directory name. `values` are options as they were typed."""
    roots = {Path(os.path.abspath(tree)).name: Path(os.path.abspath(tree)) for tree in trees}
    if len(roots) < len(trees):
        raise ConfigError("two of the trees have the same directory name, which is their label")
    given = {name: value for name, value in values.items() if value is not None}
    extra = [*extra, *([] if workers == 1 else ["-n", str(workers or "auto")])]
    each = {
        label: read_settings({"out": DEFAULT_OUT, **ini_values(root), **given, "tests": root})
        for label, root in roots.items()
    }
    for settings in () if "workspace" in given else each.values():
        refuse_sample_workspace(settings)
    if len(each) == 1 and not prefixed:
        return {label: launch(settings, extra, **launching) for label, settings in each.items()}
    first = next(iter(each.values()))
    assert first.out
    if first.out.suffix == ".txt":
        raise ConfigError(f"{first.out} holds one number, and several trees give several")
    try:
        outputs.clear(first.out)
        with run_folder() as shared:
            results = {
                label: launch(
                    msgspec.structs.replace(
                        settings, out=None, html=None, logs=first.out.parent, shared_limits=shared
                    ),
                    extra,
                    **launching,
                )
                for label, settings in each.items()
            }
        if any(result.record for result in results.values()):
            _publish_together(results, first.out, first.html)
    except GraderError as error:
        raise ConfigError(str(error)) from None
    return results


def _publish_together(results: dict[str, engine.Result], out: Path, page: Path | None) -> None:
    def prefixed(part: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        return {
            f"{label}/{key}": value for label, found in part.items() for key, value in found.items()
        }

    whole = all(result.outcome.rewards is not None for result in results.values())
    rewards = (
        prefixed({label: result.outcome.rewards or {} for label, result in results.items()})
        if whole
        else None
    )
    record = {
        "published": whole,
        "rewards": rewards,
        "grader_errors": [
            f"{label}: {error}"
            for label, result in results.items()
            for error in result.outcome.errors
        ],
        "trees": {label: result.record for label, result in results.items()},
    }
    details = prefixed({label: result.details for label, result in results.items()})
    secrets = [secret for result in results.values() for secret in result.secrets]
    engine.write_outputs(out, page, rewards, details, record, secrets)
