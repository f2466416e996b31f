"""Code that looks like a criterion, and would never be run."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from posixpath import basename

from pytest_rewardkit.scoring.plan import stem
from pytest_rewardkit.tree.layout import CONFTEST, Layout

_TEST = re.compile(r"^(?:async )?def (test_\w+)\(", re.M)
_UNDECORATED = re.compile(r"^\n(?:async )?def ([a-zA-Z]\w*)\(workspace(?:: [\w.]+)?\)", re.M)


def strays(layout: Layout, is_test_file: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    """Files, each with a warning. Whatever the tree names a second time is in use."""
    suspects: list[tuple[str, str, str]] = []
    for file, source in layout.sources.items():
        if not file.endswith(".py") or basename(file) == CONFTEST:
            continue
        is_check_file = file in layout.check_files
        for name in _UNDECORATED.findall(source) if is_check_file else ():
            if not name.startswith("test"):
                suspects.append((file, name, f"{name} is never called. Did you forget @criterion?"))
        if is_test_file(file) or not (is_check_file or basename(file).lower().startswith("test")):
            continue
        for found in _TEST.finditer(source):
            if not re.search(r"@[\w.]*criterion[^@]*\Z", source[: found.start()].split("\n\n")[-1]):
                warning = f"{found[1]} is never run: pytest collects only from files like test_*.py"
                suspects.append((file, found[1], warning))
                break
    text = "\n".join(layout.sources.values()) if suspects else ""
    words = Counter(re.findall(r"\w+", text))
    for file, name, warning in suspects:
        if words[name] == 1 and (file in layout.check_files or stem(file) not in text):
            yield file, warning
