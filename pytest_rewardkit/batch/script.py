"""The options that a tree's test.sh gives to the grader. The script is read, and never run."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from pytest_rewardkit.options import OPTIONS
from pytest_rewardkit.sandbox.places import decode

SCRIPT = "test.sh"
# These decide the reward. The others are about the machine that the script was written for.
_TAKEN = (
    *("workspace", "aggregation", "only", "judge", "model", "effort"),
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


@dataclass
class Script:
    values: dict[str, str] = field(default_factory=dict)  # by option name
    files: list[str] = field(default_factory=list)
    selectors: list[str] = field(default_factory=list)


def read_script(tree: Path) -> Script:
    """Empty unless all its calls of the grader say the same. Shell variables are not expanded."""
    file = tree / SCRIPT
    calls = []
    for words in _commands(decode(file.read_bytes())) if file.is_file() else ():
        starts = [at for at, word in enumerate(words) if os.path.basename(word) in _GRADERS]
        if starts and _ONLY_NAME_IT.isdisjoint(words):
            calls.append(_call(tree, *words[starts[-1] :]))
    return calls[0] if calls and all(call == calls[0] for call in calls) else Script()


def _commands(text: str) -> Iterator[list[str]]:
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
                    words = []


def _call(tree: Path, program: str, *typed: str) -> Script:
    is_pytest = os.path.basename(program) == "pytest"
    flags = _PYTEST_FLAGS if is_pytest else _LAUNCHER_FLAGS
    words = [part for word in typed for part in word.split("=", word.startswith("--"))]
    script = Script()
    for before, word in pairwise(["", *words]):
        if before == "--":
            is_pytest, flags = True, _PYTEST_FLAGS
        if before in (*flags, "-k", "-m") and re.search("[$`]", word):
            continue
        if before in flags:
            script.values[flags[before]] = word
        elif is_pytest and before in ("-k", "-m"):
            script.selectors += [before, word]
        elif is_pytest and before in ("--ignore", "--deselect"):
            script.selectors += [f"{before}={word}"]
        elif is_pytest and before not in ("-c", "--rootdir", "--confcutdir"):
            name = _TREE.sub("", word)
            path = tree / name.partition("::")[0]
            is_named = path.is_file() or (name != word and path.is_dir())
            if is_named and not os.path.isabs(name) and path != tree:
                script.files.append(name)
    return script
