"""Turn a pytest command line into a request to grade."""

import os
import sys
from pathlib import Path
from typing import Any

import pytest

from pytest_rewardkit import roots
from pytest_rewardkit.errors import ConfigError
from pytest_rewardkit.options import OPTIONS
from pytest_rewardkit.session import engine
from pytest_rewardkit.session.ini import refuse_sample_workspace
from pytest_rewardkit.settings import DEFAULT_WORKSPACE, read_settings

_TAKE_A_VALUE = {option.flag for option in OPTIONS if option.metavar}


def take_over(config: pytest.Config) -> int:
    """Grade as the command line asks, and give pytest's exit code."""
    call = config.invocation_params
    arguments, plugins = [os.fspath(word) for word in call.args], list(call.plugins or ())
    # pytest takes an option's value for a test path when it picks its rootdir and ini file.
    if (joined := _joined(arguments)) != arguments:
        return int(pytest.main(joined, plugins))
    values = _values(config)
    workspace = Path(os.path.abspath(values["workspace"] or DEFAULT_WORKSPACE))
    from_ini = [str(config.rootpath / path) for path in config.getini("testpaths")]
    start = roots.common_directory(config.known_args_namespace.file_or_dir or from_ini, call.dir)
    try:
        if _ini_is_foreign(config, start, workspace):
            _undo_pythonpath(config)
            shield = [f"--config-file={os.devnull}", f"--rootdir={start}"]
            return int(pytest.main([*shield, *arguments], plugins))
        settings = read_settings(
            {**values, "tests": values["tests"] or roots.find_root(start, workspace)}
        )
        given = config.known_args_namespace
        if given.reward_out and not given.reward_workspace:
            refuse_sample_workspace(settings)
        if settings.tests == settings.tests.parent:
            raise ConfigError(
                "cannot tell where the tests tree is: name it with --reward-tests=DIR"
            )
    except ConfigError as error:
        return engine.refuse(str(error), values["out"], values["html"]).exit_code
    has_ini = config.inipath not in (None, Path(os.devnull))
    if not (has_ini or settings.tests.is_relative_to(workspace)):
        arguments.insert(0, f"--confcutdir={settings.tests}")
    elsewhere = [*config.getini("addopts"), *os.environ.get("PYTEST_ADDOPTS", "").split()]
    request = engine.Request.of(settings, arguments, elsewhere)
    request.plugins = plugins
    # A caller's plugin objects cannot watch a session in another process.
    request.supervised &= bool(not plugins or settings.out or settings.timeout or settings.deadline)
    return engine.grade(request).exit_code


def _joined(arguments: list[str]) -> list[str]:
    joined: list[str] = []
    for word in arguments:
        if joined and joined[-1] in _TAKE_A_VALUE:
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _values(config: pytest.Config) -> dict[str, Any]:
    """Each option from the command line, or else from the ini file."""
    values = {}
    for option in OPTIONS:
        value = getattr(config.known_args_namespace, option.key)
        if value is None:
            value = config.getini(option.key)
            if value and option.metavar in ("PATH", "DIR") and config.inipath:
                value = config.inipath.parent / value
        values[option.name] = value
    return values


def _undo_pythonpath(config: pytest.Config) -> None:
    """Take a foreign ini file's folders off sys.path, unless code from there has run already."""
    for folder in map(str, config.getini("pythonpath")):
        sys.path.remove(folder)
        for name, module in list(sys.modules.items()):
            origin = getattr(getattr(module, "__spec__", None), "origin", None) or ""
            stem = os.path.join(folder, name)
            if origin.startswith((f"{stem}.", f"{stem}/")) and folder not in sys.path:
                raise ConfigError(
                    f"{config.inipath} is outside the tests tree, and made pytest import {origin}. "
                    "Use the pytest-rewardkit launcher, or name the file with -c if it is yours"
                )
    print(f"{config.inipath} is outside the tests tree, and is not used. To use it, pass -c.")


def _ini_is_foreign(config: pytest.Config, start: Path, workspace: Path) -> bool:
    """Whether pytest found an ini file that the graded agent could have left for it."""
    given, ini = config.known_args_namespace, config.inipath
    if ini is None or given.inifilename or not (given.reward_out or given.reward):
        return False
    if ini.is_relative_to(start) or start.is_relative_to(workspace):
        return False
    if ini.parent in roots.upward(start, workspace):
        return False
    is_for_grading = config.getini("reward") or config.getini("reward_workspace")
    return not is_for_grading or ini.parent == Path(ini.root) or ini.is_relative_to(workspace)
