"""A session that nothing outside the tests tree can influence: the launcher's, and the API's."""

import os
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from posixpath import basename

from pytest_rewardkit.errors import GraderError
from pytest_rewardkit.session import engine
from pytest_rewardkit.session.ini import ini_table, own_ini
from pytest_rewardkit.settings import Settings
from pytest_rewardkit.tree.layout import Layout

_HELD_VARIABLES = ("PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYTHONPATH")
# pytest's own plugins that a tree which never mentions pytest cannot use.
_FOR_TESTS_ONLY = (
    *("doctest", "junitxml", "legacypath", "monkeypatch", "pastebin", "recwarn", "stepwise"),
    *("subtests", "tmpdir", "unittest"),
)
_TAKE_A_PATH = (
    "--ignore",
    "--deselect",
    "-c",
    "--rootdir",
    "--confcutdir",
    "--cov",
    "--cov-config",
)
_TERSE = ("-q", "--tb=no", "-rN", "--no-header")


def launch(
    settings: Settings,
    extra: Sequence[str] = (),
    *,
    held_path: Sequence[str] = (),
    started: float | None = None,
) -> engine.Result:
    """`extra` goes to pytest. `held_path` is put at the end of sys.path once pytest has started."""
    try:
        layout = engine.scan_tree(settings)
    except (GraderError, OSError) as error:
        return engine.refuse(str(error), settings.out, settings.html)
    root, ini = settings.tests, own_ini(settings.tests)
    arguments = [f"--config-file={ini or os.devnull}", f"--rootdir={root}", f"--confcutdir={root}"]
    if not all(word.startswith("--deselect=") for word in extra) or _may_need_plugins(layout):
        arguments += ["-p", "rewardkit"]  # first, which makes the others quicker to import
    else:  # loading them all takes longer than the rest of a usual run
        arguments += [f"-pno:{name}" for name in _FOR_TESTS_ONLY]
        arguments += ["--disable-plugin-autoload", *(["-p", "rewardkit"] if ini else [])]
    verbose = any(word.startswith(("-v", "--verbose", "--co", "--pdb")) for word in extra)
    paths = [
        word
        for before, word in zip(["", *extra], extra, strict=False)
        if before not in _TAKE_A_PATH and not word.startswith("-") and _is_in(word, root)
    ]
    arguments += [*(() if verbose else _TERSE), *extra, *([] if paths else [str(root)])]
    request = engine.Request.of(settings, arguments)
    request.layout, request.held_path = layout, list(held_path)
    request.started = started or request.started
    request.held_variables = {
        name: os.environ[name] for name in _HELD_VARIABLES if name in os.environ
    }
    for name in request.held_variables:
        del os.environ[name]
    try:
        return engine.grade(request)
    finally:
        os.environ.update(
            {name: value for name, value in request.held_variables.items() if value is not None}
        )


def _is_in(argument: str, root: Path) -> bool:
    path = Path(os.path.abspath(argument.partition("::")[0]))
    return (
        path.is_relative_to(root)
        and path.exists()
        and (path.suffix in (".py", ".toml") or "/" in argument)
    )


def _may_need_plugins(layout: Layout) -> bool:
    if any(not key.startswith("reward") for key in ini_table(layout.root)):
        return True
    has_doctests = any(fnmatch(basename(file), "test*.txt") for file in layout.stamps)
    return bool(layout.test_files or has_doctests) or layout.mentions(r"\basync def |\bpytest\b")
