"""What each file of the tree is. Nothing is executed to find out."""

import ast
import hashlib
import os
import re
import sys
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import basename, dirname, join
from typing import Any

from pytest_rewardkit.errors import ConfigError, suggest
from pytest_rewardkit.sandbox.places import Stamp, decode
from pytest_rewardkit.scoring.plan import RULES_FILE, stem
from pytest_rewardkit.scoring.rules import DirectoryRules
from pytest_rewardkit.scoring.tables import convert

CONFTEST = "conftest.py"
_NOT_THE_AUTHORS = (".git", ".venv", ".pytest_cache", "__pycache__", "node_modules")
_JUDGE_KEYS = ("judge", "criterion")
_MISSPELT_JUDGE_KEYS = ("judge", "judges", "criterion", "criterions", "criteria", "criterias")
_REGISTERS = re.compile(r"^(?=rk\.\w+\(|@rk\.criterion|@criterion\b)@?(\w+)", re.M)
_MENTIONS_GRADING = re.compile(r"rewardkit|\[\s*judge|\[\[\s*criteri", re.IGNORECASE)


@dataclass
class Layout:
    """All paths are relative to `root`."""

    root: Path
    stamps: dict[str, Stamp] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)  # of every .py file and judge file
    check_files: list[str] = field(default_factory=list)  # in the order that they load
    judge_files: dict[str, dict[str, Any]] = field(default_factory=dict)
    rules: dict[str, DirectoryRules] = field(default_factory=dict)  # by directory
    # Reported when pytest comes to the file, since a conftest may tell it not to.
    broken: dict[str, str] = field(default_factory=dict)

    @property
    def digest(self) -> str:
        listing = [(name, stamp.size, stamp.digest) for name, stamp in sorted(self.stamps.items())]
        return hashlib.sha256(ascii(listing).encode()).hexdigest()

    @property
    def test_files(self) -> list[str]:
        """By pytest's default names, for when pytest cannot be asked."""
        return [
            file
            for file in self.sources
            if re.fullmatch(r"test_.*\.py|.*_test\.py", basename(file))
        ]

    def mentions(self, pattern: str) -> bool:
        return any(re.search(pattern, source) for source in self.sources.values())

    def relative(self, path: Path) -> str | None:
        text, root = str(path), f"{self.root}/"
        return (
            "" if path == self.root else text.removeprefix(root) if text.startswith(root) else None
        )


def is_passed_over(directory_name: str) -> bool:
    return directory_name.startswith((".", "__"))


def files_of(root: Path, skip: Iterable[Path | None] = ()) -> Iterator[str]:
    """In name order, a directory's own files before its sub-directories'."""
    skipped = {str(path) for path in skip if path}
    visited: set[str] = set()
    for folder, directories, files in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in visited or "pyvenv.cfg" in files:
            directories.clear()
            continue
        visited.add(real)
        directories[:] = sorted(
            name
            for name in directories
            if name not in _NOT_THE_AUTHORS and join(folder, name) not in skipped
        )
        prefix = "" if folder == str(root) else os.path.relpath(folder, root)
        for name in sorted(files):
            if join(folder, name) not in skipped and os.path.isfile(join(folder, name)):
                yield join(prefix, name)


def scan(root: Path, skip: Iterable[Path | None] = ()) -> Layout:
    """`skip` has what may lie inside the tree without being part of it, such as the workspace."""
    if not root.is_dir():
        raise ConfigError(f"{root}: the tests tree is not a directory")
    layout = Layout(root)
    for file in files_of(root, skip):
        layout.stamps[file] = Stamp.of(root / file)
        is_source = file.endswith(".py") or file.lower().endswith(".toml")
        if is_source and not any(map(is_passed_over, file.split("/")[:-1])):
            if basename(file).startswith("._"):
                continue  # macOS leaves these in archives
            content = (root / file).read_bytes()
            if file.endswith(".py"):
                layout.sources[file] = decode(content)
                continue
            try:
                _read_toml(layout, file, content)
            except ConfigError as error:
                layout.broken[file] = str(error)
    _find_check_files(layout)
    return layout


def _read_toml(layout: Layout, file: str, content: bytes) -> None:
    is_rules = basename(file) == RULES_FILE
    misnamed = not is_rules and re.fullmatch(r"rewards?\.toml", basename(file).lower())
    try:
        text = content.decode("utf-8-sig")
        table = tomllib.loads(text)
    except ValueError as error:
        if is_rules or misnamed or _MENTIONS_GRADING.search(decode(content).replace("\0", "")):
            cause = "save it as UTF-8" if isinstance(error, UnicodeError) else "not valid TOML"
            raise ConfigError(f"{file}: {cause}: {error}") from None
        return
    tables = [key for key, value in table.items() if _is_table(value)]
    if any(key in _JUDGE_KEYS for key in tables):
        rules: dict[str, Any] = {
            key: table.pop(key) for key in ("reward", "requires") if is_rules and key in table
        }
        layout.judge_files[file], layout.sources[file], table = table, text, rules
    elif slip := next((key for key in tables if _is_misspelt(key, table[key])), None):
        raise ConfigError(f"{file}: unknown key {slip!r}. {suggest(slip, _JUDGE_KEYS)}")
    elif misnamed and table.keys() & set(DirectoryRules.__struct_fields__):
        raise ConfigError(f"{file}: this file would not be read. Did you mean {RULES_FILE!r}?")
    if is_rules and table:
        layout.rules[dirname(file)] = convert(table, DirectoryRules, file)


def _is_misspelt(key: str, value: object) -> bool:
    """A data file may have a plain `[criteria]` table."""
    is_rubric = key.lower() in _JUDGE_KEYS or isinstance(value, list) or "description" in str(value)
    return is_rubric and key.lower() in _MISSPELT_JUDGE_KEYS


def _is_table(value: object) -> bool:
    return isinstance(value[0] if isinstance(value, list) and value else value, dict)


def _find_check_files(layout: Layout) -> None:
    python = {file: text for file, text in layout.sources.items() if file.endswith(".py")}
    found = {
        join(directory, f"{name}.py")
        for directory, rules in layout.rules.items()
        for name in rules.scoring
    }
    found &= python.keys()
    imports: dict[str, set[str]] = {}
    wanted = {"rewardkit"}
    while wanted:  # each round adds the files that import those of the last
        added = set()
        for file, text in python.items():
            if file not in found and any(name in text for name in wanted):
                if file not in imports:
                    imports[file] = _imported_names(layout, file, text)
                if imports[file] & wanted or any("rewardkit" in name for name in imports[file]):
                    added.add(file)
        if "rewardkit" in wanted:
            added |= {file for file in found if "rewardkit" in python[file]}
        found |= added
        wanted = {
            basename(dirname(file)) if stem(file) == "__init__" else stem(file) for file in added
        }
        wanted -= {"", "rewardkit"}
    layout.check_files = [file for file in python if file in found]
    for file, text in python.items():
        used = None if file in found else _REGISTERS.search(text)
        name = used and used[1]
        bound = rf"import .*(\b{name}\b|\*)|^\s*{name}\s*[=,]|^\s*(def|class) {name}\b"
        if used and not re.search(bound, text, re.M):
            layout.broken[file] = (
                f"{file}: it uses {used[1]}, and does not import it from rewardkit"
            )


def _imported_names(layout: Layout, file: str, text: str) -> set[str]:
    """The modules that a file imports, and the packages that hold them."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError) as error:
        if "rewardkit" in text:
            line = getattr(error, "lineno", 1)
            layout.broken[file] = f"{file}:{line}: syntax error: {getattr(error, 'msg', error)}"
        return set()
    names: set[str] = set()
    statements: list[ast.AST] = [tree]
    for node in statements:
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = f"{node.module}." if node.module else ""
            names.update(package + alias.name for alias in node.names)
        for block in ("body", "orelse", "finalbody", "handlers", "cases"):
            statements += getattr(node, block, ())
    # `import json` is not the tree's json.py, and `from x import checks` is not its checks.py.
    ours = {part for source in layout.sources for part in source.removesuffix(".py").split("/")}
    ours = (ours | {layout.root.name}) - sys.stdlib_module_names
    parts = (name.split(".") for name in names)
    return {part for each in parts if each[0] in ours or "rewardkit" in each[0] for part in each}
