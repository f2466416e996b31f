"""How a tree's test.sh calls the grader. The script is read, and never run."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pytest_rewardkit.options import OPTIONS
from pytest_rewardkit.sandbox.places import decode
from pytest_rewardkit.settings import DEFAULT_TESTS, OPTION_BY_VARIABLE

SCRIPT = "test.sh"
# These decide the reward. The others are about the machine that the script was written for.
_TAKEN = (
    *("workspace", "trajectory", "aggregation", "only", "judge", "model", "effort"),
    *("timeout", "deadline", "on_error", "on_raise", "skipped"),
)
_PYTEST_FLAGS = {option.flag: option.name for option in OPTIONS if option.name in _TAKEN}
_LAUNCHER_FLAGS = _PYTEST_FLAGS | {
    flag: option.name
    for option in OPTIONS
    if option.name in _TAKEN
    for flag in option.launcher_flags or [option.flag.replace("reward-", "")]
}
_GRADERS = ("pytest", "rewardkit", "pytest-rewardkit", "pytest_rewardkit")
_ONLY_NAME_IT = {"install", "add", "echo", "which", "command", "type", "--version"}
_TREE = re.compile(r"^(/tests|\$\{?\w+\}?|\$\(.*\)|\.)/")
_OWN_FOLDER = re.compile(r"^\$\(dirname \$\{?(0|BASH_SOURCE(\[0\])?)\}?\)")


class Script(msgspec.Struct):
    values: dict[str, str] = {}  # by option name
    files: list[str] = []  # relative to the tree; none means all
    selectors: list[str] = []  # pytest's -k, -m, --ignore and --deselect, with their values
    # Paths as the verifier had them; a relative one starts from the workspace.
    directory: str = ""
    python_path: list[str] = []
    is_pytest: bool = False  # and not the launcher
    as_module: bool = False  # `python -m pytest` imports from its working directory


def read_script(tree: Path) -> Script:
    """Empty unless all its calls of the grader grade the same. No shell variable is expanded."""
    file = tree / SCRIPT
    calls, shells = [], [Script()]  # what `cd` and `export` have set, in each subshell
    for words in _commands(decode(file.read_bytes())) if file.is_file() else ():
        starts = [at for at, word in enumerate(words) if os.path.basename(word) in _GRADERS]
        if words == ["("]:
            shells.append(shells[-1])
        elif words == [")"]:
            shells = shells[:-1] or shells  # that of a `case` closes nothing
        elif words[:1] == ["export"]:
            shells[-1] = _with_variables(shells[-1], words)
        elif words[:1] == ["cd"]:
            shells[-1] = replace(shells[-1], directory=_after_cd(shells[-1].directory, words[-1]))
        elif starts and _ONLY_NAME_IT.isdisjoint(words):
            before, call = words[: starts[-1]], words[starts[-1] :]
            shell = replace(_with_variables(shells[-1], before), as_module=before[-1:] == ["-m"])
            calls.append(_call(shell, tree, *call))
    graded = [(call.values, call.files, call.selectors) for call in calls]
    return calls[0] if calls and all(each == graded[0] for each in graded) else Script()


def _is_literal(word: str) -> bool:
    return not re.search("[$`]", word)


def _after_cd(directory: str, word: str) -> str:
    word = _OWN_FOLDER.sub(str(DEFAULT_TESTS), word)
    return os.path.join(directory, word) if _is_literal(word) and word not in ("cd", "-") else ""


def _with_variables(shell: Script, words: list[str]) -> Script:
    for name, _, value in (word.partition("=") for word in words):
        if name in OPTION_BY_VARIABLE and _is_literal(value):
            shell = replace(shell, values=shell.values | {OPTION_BY_VARIABLE[name]: value})
        elif name == "PYTHONPATH":
            # The usual ways to keep what it held.
            value = re.sub(r"\$\{PYTHONPATH:?\+.*\}|\$\{PYTHONPATH(:?-)?\}", ":$PYTHONPATH:", value)
            entries = []
            for entry in re.sub(r"\$(PWD\b|\{PWD\}|\(pwd\))", ".", value).split(os.pathsep):
                if entry == "$PYTHONPATH":
                    entries += shell.python_path
                elif entry and _is_literal(entry):
                    entries.append(os.path.join(shell.directory, entry))
            shell = replace(shell, python_path=entries)
    return shell


def _commands(text: str) -> Iterator[list[str]]:
    """Each bracket of a subshell comes as a command by itself."""
    for line in text.replace("\\\n", " ").split("\n"):
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words: list[str] = []
        with contextlib.suppress(ValueError):  # a quote that goes on in the next line
            for word in (*lexer, ";"):
                if word.strip("();<>|&"):
                    words.append(word)
                else:
                    yield words
                    yield from ([mark] for mark in word if mark in "()")
                    words = []


def _call(shell: Script, tree: Path, program: str, *typed: str) -> Script:
    is_pytest = os.path.basename(program) == "pytest"
    flags = _PYTEST_FLAGS if is_pytest else _LAUNCHER_FLAGS
    words = [part for word in typed for part in word.split("=", word.startswith("--"))]
    script = replace(shell, values=dict(shell.values), files=[], selectors=[], is_pytest=is_pytest)
    for before, word in pairwise(["", *words]):
        if before == "--":
            is_pytest, flags = True, _PYTEST_FLAGS
        if before in (*flags, "-k", "-m") and not _is_literal(word):
            continue
        if before in flags:
            script.values[flags[before]] = word
        elif is_pytest and before in ("-k", "-m"):
            script.selectors += [before, word]
        elif is_pytest and before == "--ignore":
            path = word if word.startswith(".") else _TREE.sub(f"{DEFAULT_TESTS}/", word)
            script.selectors += [f"{before}={path}"]
        elif is_pytest and before == "--deselect":
            script.selectors += [f"{before}={word}"]
        elif is_pytest and before not in ("-c", "--rootdir", "--confcutdir"):
            name = _TREE.sub("", word)
            named = tree / name.partition("::")[0]
            is_there = named.is_file() or (name != word and named.is_dir())
            if is_there and not os.path.isabs(name) and named != tree:
                script.files.append(name)
    return script
