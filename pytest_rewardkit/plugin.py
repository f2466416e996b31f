"""The pytest entry point: options and activation. The rest is imported only when needed."""

import os
import sys
from pathlib import Path
from typing import Any

import pytest

from pytest_rewardkit.options import NESTED_VARIABLE, OPTIONS, SESSION_PLUGIN, WORKER_VARIABLE
from pytest_rewardkit.roots import common_directory, upward

_EXIT_CODE = pytest.StashKey[int]()


def pytest_addoption(parser: pytest.Parser) -> None:
    if NESTED_VARIABLE in os.environ or any(word.startswith("--reward") for word in sys.argv):
        from pytest_rewardkit.startup import use_bytecode

        use_bytecode()  # now, for the plugins that load after this one
    group = parser.getgroup("reward", "grading an agent's work (pytest-rewardkit)")
    switch = "grade, without publishing a reward"
    group.addoption("--reward", action="store_true", help=switch)
    parser.addini("reward", switch, type="bool", default=False)
    for option in OPTIONS:
        group.addoption(option.flag, dest=option.key, help=option.help, **option.argument)
        kinds: dict[str, Any] = {"": "bool", "K=V": "linelist"}
        parser.addini(option.key, option.help, type=kinds.get(option.metavar, "string"))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> Any:
    """Grading is a session of its own, started from here before any conftest has run."""
    if WORKER_VARIABLE in os.environ and "PYTEST_XDIST_WORKER" in os.environ:
        from pytest_rewardkit.session.grading import Grading

        grading = Grading.in_worker(Path(os.environ.pop(WORKER_VARIABLE)))
        early_config.pluginmanager.register(grading, SESSION_PLUGIN)
        return (yield from grading.pytest_load_initial_conftests(early_config))
    if NESTED_VARIABLE not in os.environ and _is_asked_for(early_config):
        from pytest_rewardkit.startup import no_garbage_yet, use_bytecode

        use_bytecode()
        with no_garbage_yet():
            from pytest_rewardkit.session.from_pytest import take_over

        early_config.stash[_EXIT_CODE] = take_over(early_config)
        args.clear()
        early_config.known_args_namespace.noconftest = True
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> int | None:
    return config.stash.get(_EXIT_CODE, None)


def _is_asked_for(config: pytest.Config) -> bool:
    given = config.known_args_namespace
    if given.help or given.version:
        return False
    if given.reward or given.reward_out or config.getini("reward") or config.getini("reward_out"):
        return True
    from_ini = [str(config.rootpath / path) for path in config.getini("testpaths")]
    start = common_directory(given.file_or_dir or from_ini, config.invocation_params.dir)
    workspace = Path(os.path.abspath(given.reward_workspace or "/app"))
    return any((directory / "reward.toml").exists() for directory in upward(start, workspace))
