"""Find an agent's CLI, or install it from its maker's npm package."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from pytest_rewardkit.judges import credentials
from pytest_rewardkit.judges.speaker import Unusable
from pytest_rewardkit.sandbox import places, shell
from pytest_rewardkit.sandbox.commands import task_path
from pytest_rewardkit.sandbox.files import locked
from pytest_rewardkit.sandbox.scratch import scratch_directory
from pytest_rewardkit.sandbox.worker import outside_workspace

_INSTALL_SECONDS = 600
_VERSION = re.compile(r"\d+\.\d+\.\d+[\w.-]*")


class Package(NamedTuple):
    name: str
    version: str  # for a judge that pins none
    script: str | None = None  # puts the native program in place


class Program(NamedTuple):
    path: str
    version: str


def installations() -> Path:
    """The folder that missing CLIs are installed into."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pytest-rewardkit"


def environment() -> dict[str, str]:
    """The task's, without any judge's credential: each backend adds the one that it needs."""
    of_clouds = credentials.variables(["bedrock", "vertex", "azure"])
    hidden = credentials.variables() | (of_clouds & places.current().hidden_variables)
    kept = {
        name: value
        for name, value in os.environ.items()
        if name not in hidden and not name.startswith("XDG_")
    }
    return kept | {"PATH": outside_workspace(task_path())}


def find(command: str, package: Package | None, pinned: str | None) -> Program:
    pinned, found = pinned and pinned.removeprefix("v"), None
    if path := shutil.which(command, path=environment()["PATH"]):
        found = _program_at(path)
        if not pinned or pinned == found.version:
            return found
    if package:
        return _installed(command, package._replace(version=pinned or package.version))
    has = f"is {found.version}, not {pinned}," if found else "is not on PATH,"
    raise Unusable(f"{command} {has} and has no npm package to install it from")


def _installed(command: str, package: Package) -> Program:
    if not _VERSION.fullmatch(package.version):
        raise Unusable(f"judge.version must be exact, such as 1.2.3, not {package.version!r}")
    prefix = (cache := installations()) / f"{command}-{package.version}"
    try:
        if not prefix.exists():
            cache.mkdir(parents=True, exist_ok=True)
            with locked(cache / f"{prefix.name}.lock"):
                if not prefix.exists():
                    with tempfile.TemporaryDirectory(dir=cache) as draft:
                        _install(package, Path(draft, "new")).rename(prefix)
    except (OSError, subprocess.SubprocessError) as error:
        cause = str(getattr(error, "stderr", None) or error)[-500:]
        raise Unusable(f"cannot install {package.name}@{package.version}: {cause}") from None
    return _program_at(str(prefix / "node_modules" / ".bin" / command))


def _install(package: Package, prefix: Path) -> Path:
    def run(*command: str | Path) -> None:
        subprocess.run(
            command,
            cwd=prefix,
            env=environment(),
            check=True,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_INSTALL_SECONDS,
        )

    prefix.mkdir()
    options = ("--ignore-scripts", "--no-audit", "--no-update-notifier")
    run("npm", "install", "--prefix", prefix, *options, f"{package.name}@{package.version}")
    home = prefix / "node_modules" / package.name
    if package.script and (home / package.script).exists():  # older versions need none
        run("node", home / package.script)
    return prefix


def _program_at(path: str) -> Program:
    with scratch_directory() as home:
        variables = {**environment(), "HOME": str(home)}
        try:
            done = shell.run(
                [path, "--version"], cwd=home, env=variables, timeout=60, max_output=1 << 16
            )
        except OSError as error:
            raise Unusable(f"cannot run {path}: {error}") from None
    found = _VERSION.search(done.stdout.decode(errors="replace"))
    return Program(path, found[0] if found else "unknown")
