"""The tree's own ini file, for sessions that pytest's command line does not start."""

import tomllib
from pathlib import Path
from typing import Any

from pytest_rewardkit.errors import ConfigError
from pytest_rewardkit.options import OPTIONS
from pytest_rewardkit.settings import Settings

# pytest's order of preference, with the section that makes each file count.
_SECTIONS = {
    "pytest.toml": "pytest",
    ".pytest.toml": "pytest",
    "pytest.ini": "pytest",
    ".pytest.ini": "pytest",
    "pyproject.toml": "tool.pytest",
    "tox.ini": "pytest",
    "setup.cfg": "tool:pytest",
}


def own_ini(root: Path) -> Path | None:
    for name, section in _SECTIONS.items():
        if (root / name).is_file() and (
            "pytest." in name or f"[{section}".encode() in (root / name).read_bytes()
        ):
            return root / name
    return None


def ini_table(root: Path) -> dict[str, Any]:
    if (ini := own_ini(root)) is None:
        return {}
    import configparser

    table: Any
    try:
        text = ini.read_text(encoding="utf-8-sig")
        if ini.suffix == ".toml":
            table = tomllib.loads(text)
            table = table.get("tool", table).get("pytest", {})
            table = table.get("ini_options", table)
        else:
            (parser := configparser.ConfigParser(interpolation=None, strict=False)).read_string(
                text
            )
            table = parser[_SECTIONS[ini.name]] if parser.has_section(_SECTIONS[ini.name]) else {}
    except (ValueError, configparser.Error) as error:
        raise ConfigError(f"{ini}: {error}") from None
    return dict(table)


def refuse_sample_workspace(settings: Settings) -> None:
    """For a run that publishes, and has its workspace from the ini file."""
    if settings.tests in settings.workspace.parents:
        raise ConfigError(
            f"the ini file's reward_workspace, {settings.workspace}, is a sample inside the tests "
            "tree, so every agent would get its reward. Name the workspace on the command line: "
            "--reward-workspace, or the launcher's --workspace"
        )


def ini_values(root: Path) -> dict[str, Any]:
    """The options that it sets, by option name."""
    table, values = ini_table(root), {}
    for option in OPTIONS:
        if value := table.get(option.key):
            if option.metavar in ("PATH", "DIR"):
                value = root / str(value)
            elif option.metavar == "K=V" and isinstance(value, str):
                value = value.strip().splitlines()
            values[option.name] = value
    return values
