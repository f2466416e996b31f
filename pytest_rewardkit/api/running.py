"""`run` and `run_multi`: the launcher's session, in a new process so that nothing carries over."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pytest_rewardkit.errors import GraderError
from pytest_rewardkit.startup import no_garbage_yet

StrPath = str | os.PathLike[str]
Rewards = dict[str, float]


def run(
    tests_dir: StrPath,
    *,
    workspace: StrPath = "/app",
    output: StrPath = "/logs/verifier/reward.json",
    max_concurrent_programmatic: int = 1,
    max_concurrent_llm: int = 8,
    max_concurrent_agent: int = 2,
    yolo: bool = False,
    **options: Any,
) -> Rewards:
    """Grade `workspace`, write the outputs, and give the rewards. Raises `GraderError`.

    `options` are the launcher's others, such as `trajectory`, `timeout` and `cache`.
    """
    options |= {"workspace": workspace, "out": output, "yolo": yolo or None}
    options |= {"max_llm": max_concurrent_llm, "max_agent": max_concurrent_agent}
    (rewards,) = _grade([tests_dir], options, max_concurrent_programmatic, prefixed=False).values()
    return rewards


def run_multi(
    tests_dirs: Sequence[StrPath],
    *,
    workspace: StrPath = "/app",
    output: StrPath = "/logs/verifier/reward.json",
    max_concurrent_programmatic: int = 1,
    max_concurrent_llm: int = 8,
    max_concurrent_agent: int = 2,
    yolo: bool = False,
    **options: Any,
) -> dict[str, Rewards]:
    """As `run`, for each tree. The rewards are by directory name; the file has `name/key`."""
    options |= {"workspace": workspace, "out": output, "yolo": yolo or None}
    options |= {"max_llm": max_concurrent_llm, "max_agent": max_concurrent_agent}
    return _grade(tests_dirs, options, max_concurrent_programmatic, prefixed=True)


def _grade(
    trees: Sequence[StrPath], options: dict[str, Any], workers: int, *, prefixed: bool
) -> dict[str, Rewards]:
    from pytest_rewardkit.errors import ConfigError, suggest
    from pytest_rewardkit.options import OPTIONS

    for unknown in options.keys() - (names := {option.name for option in OPTIONS}):
        raise TypeError(f"unknown option {unknown!r}. {suggest(unknown, names)}")
    if isinstance(options.get("judge_env"), dict):
        options["judge_env"] = [f"{name}={value}" for name, value in options["judge_env"].items()]
    with tempfile.TemporaryDirectory(prefix="rewardkit-") as folder:
        answer = Path(folder, "answer")
        request = json.dumps([list(trees), options, workers, prefixed, answer], default=os.fspath)
        agents = sys.modules.get("pytest_rewardkit.judges.agents.registry")
        if agents and agents.registered:  # classes of this process, which a new one would lack
            from pytest_rewardkit.sandbox.forks import fork

            os.waitpid(fork(lambda: _serve(request)), 0)
        else:
            code = f"import {__name__} as api, sys; api._serve(sys.stdin.read())"
            subprocess.run(
                [sys.executable, "-P", "-c", code], input=request, text=True, check=False
            )
        if not answer.exists():
            raise GraderError("the grading process ended without an answer")
        rewards, errors, graded = json.loads(answer.read_text())
    if errors:
        raise (GraderError if graded else ConfigError)("\n".join(errors))
    return dict(rewards)


def _serve(request: str) -> None:
    with no_garbage_yet():
        from pytest_rewardkit.session import engine, trees

    roots, options, workers, prefixed, answer = json.loads(request)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    try:
        results = trees.grade_trees(roots, options, workers, prefixed=prefixed)
    except GraderError as error:
        results = {"": engine.refuse(str(error), options["out"], options.get("html"))}
    outcomes = {label: result.outcome for label, result in results.items()}
    errors = [
        error for found in outcomes.values() if found.rewards is None for error in found.errors
    ]
    rewards = {label: found.rewards for label, found in outcomes.items()}
    Path(answer).write_text(
        json.dumps([rewards, errors, any(found.keys for found in outcomes.values())])
    )
    os._exit(0)
