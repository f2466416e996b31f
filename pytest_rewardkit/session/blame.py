"""Whose fault an exception is."""

import re
import traceback
from pathlib import Path

import pytest

from pytest_rewardkit.criteria.registry import UnknownCriterion, look_up
from pytest_rewardkit.errors import GraderError, SubmissionError, describe
from pytest_rewardkit.sandbox.places import within
from pytest_rewardkit.scoring.score import Score
from pytest_rewardkit.session.state import State
from pytest_rewardkit.tree.loader import LIKELY_SUBMISSION

_OUR_PACKAGES = ("rewardkit", "pytest_rewardkit")
_WRAPPERS = ("CollectError", "ConftestImportFailure")


def in_item(error: BaseException, planned: Score, state: State) -> Score:
    if isinstance(error, BaseExceptionGroup) and (ours := error.subgroup(GraderError)):
        return in_item(ours.exceptions[0], planned, state)
    if isinstance(error, SubmissionError):
        return planned.failed(error)
    cause = describe(error) + _place(error, state)
    if isinstance(error, pytest.FixtureLookupError):
        cause = f"there is no fixture {error.argname!r}"
    elif isinstance(error, SyntaxError) and _is_the_authors(error.filename or "", state):
        file = state.run.layout.relative(Path(error.filename or ""))
        cause = f"{file}:{error.lineno}: syntax error: {error.msg}"
    elif not isinstance(error, GraderError):
        raised = isinstance(error, Exception) and not isinstance(error, pytest.exit.Exception)
        if not (raised and state.run.settings.on_raise == "error"):
            return planned.missing(cause)
    return planned.missing(cause, "grader-error")


def _is_the_authors(path: str, state: State) -> bool:
    """A test may have copied the submission into the tree."""
    stamp = state.run.layout.stamps.get(state.run.layout.relative(Path(path)) or "")
    return bool(stamp and stamp.still_holds(path))


def at_import(error: BaseException, file: str, state: State) -> Score:
    """The one missing score, or the grader error, that a file's failure to load comes to."""
    while type(error).__name__ in _WRAPPERS and error.__cause__:
        error = error.__cause__
    planned = Score(name=Path(file).name, description=f"loading {file}")
    if isinstance(error, ImportError) and (error.name or "").partition(".")[0] in _OUR_PACKAGES:
        error = _as_unknown_criterion(error)
    if isinstance(error, UnknownCriterion):
        for other in state.loader.failures:
            if other != file and f"def {error.name}(" in state.run.layout.sources.get(other, ""):
                return planned.missing(f"it uses {error.name} from {other}, which failed to load")
    if isinstance(error, ModuleNotFoundError) and _is_own_import(error, state):
        error = GraderError(f"{error}. Install it beside the grader{_place(error, state)}")
    elif type(error).__name__ == "CollectError" and "import file mismatch" in str(error):
        error = GraderError(str(error))
    score = in_item(error, planned, state)
    named = score.status != "grader-error" or score.reason.startswith(file)
    return score if named else score.missing(f"{file}: {score.reason}", "grader-error")


def _as_unknown_criterion(error: ImportError) -> Exception:
    """`from rewardkit import x` turns our own error into a bare ImportError."""
    words = str(error).split("'")
    if words[0] == "cannot import name ":
        try:
            look_up(words[1])
        except UnknownCriterion as unknown:
            return unknown
    return GraderError(str(error))


def _is_own_import(error: ModuleNotFoundError, state: State) -> bool:
    """Whether a check file lacks a package, rather than the submission a module."""
    layout, loader = state.run.layout, state.loader
    frames = [
        frame
        for frame, _ in traceback.walk_tb(error.__traceback__)
        if frame.f_code.co_filename[:1] != "<"
    ]
    frames = [
        frame
        for frame in frames
        if not frame.f_globals.get("__name__", "").startswith(_OUR_PACKAGES[1])
    ]
    files = [layout.relative(Path(frame.f_code.co_filename)) for frame in frames]
    if not frames or frames[-1].f_code.co_name != "<module>" or files[-1] not in layout.sources:
        return False
    involved = [file for file in files if file and file in layout.sources]
    if not any(file in layout.check_files for file in involved):
        return False
    by_hand = any("sys.path" in layout.sources[file] for file in involved)
    name = re.escape((error.name or "").partition(".")[0])
    # Behind another file's path, only a name that the tree knows as the submission's.
    known = LIKELY_SUBMISSION.fullmatch(name) or any(
        re.search(rf"\b{name}\.py\b", source)
        or ("sys.path" in source and re.search(rf"(import|from) {name}\b", source))
        for source in layout.sources.values()
    )
    added = loader.added_paths() - (set() if by_hand or known else loader.paths_of_others)
    workspace = state.run.places.workspace
    from_start = any(
        within(Path(entry).absolute(), workspace) and "site-packages" not in entry
        for entry in state.run.import_path + state.run.held_path
    )
    return not (added or from_start)


def began_in_tree(error: BaseException, state: State) -> bool:
    """Not so if another hook raised it, and it only passed through a wrapper in the tree."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        if state.run.layout.relative(Path(frame.f_code.co_filename)):
            return True
        if frame.f_globals.get("__name__", "").startswith("pluggy."):
            break
    return False


def _place(error: BaseException, state: State) -> str:
    """The last line of the tree that the exception passed through."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if file := state.run.layout.relative(Path(frame.f_code.co_filename)):
            return f" ({file}:{line})"
    return ""
