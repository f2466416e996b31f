"""`pytest-rewardkit init DIR`: start a tests tree from a template."""

import argparse
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from pytest_rewardkit.cli import SUBCOMMANDS

_PACKAGE = Path(__file__).parents[1]
# A wheel has them inside the package, and a checkout beside it.
TEMPLATES = next(
    folder
    for folder in (_PACKAGE / "conftest_templates", _PACKAGE.parent / "conftest_templates")
    if folder.is_dir()
)
_COMMON = "_common"


def main(arguments: Sequence[str]) -> int:
    summaries = {
        file.parent.name: file.read_text().split('"""')[1]
        for file in sorted(TEMPLATES.glob("*/conftest.py"))
    }
    parser = argparse.ArgumentParser(
        prog="pytest-rewardkit init",
        description=SUBCOMMANDS["init"],
        epilog="templates:\n"
        + "".join(f"  {name:<15} {text}\n" for name, text in summaries.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("folder", type=Path, metavar="DIR", help="the task's tests folder")
    parser.add_argument(
        "--template",
        choices=summaries,
        default="partial-credit",
        metavar="NAME",
        help="one of those below (default: %(default)s)",
    )
    given = parser.parse_args(arguments)
    files = {
        given.folder / file.relative_to(TEMPLATES / name): file
        for name in (_COMMON, given.template)
        for file in sorted((TEMPLATES / name).rglob("*"))
        if file.is_file() and "__pycache__" not in file.parts
    }
    try:
        if taken := [str(target) for target in files if os.path.lexists(target)]:
            raise FileExistsError(f"nothing was written, since these exist: {', '.join(taken)}")
        for target, source in files.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            with target.open("xb") as file:
                file.write(source.read_bytes())
            if target.suffix == ".sh":
                target.chmod(0o755)
            print(f"wrote {target}")
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(f"\nTry it: pytest {shlex.quote(str(given.folder))} --reward-workspace=YOUR_WORKSPACE")
    return 0
