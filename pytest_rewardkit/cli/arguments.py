"""The grading options, as the launcher and its sub-commands take them."""

import argparse
from collections.abc import Collection
from typing import Any

from pytest_rewardkit.options import OPTIONS


def add_options(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    for option in OPTIONS:
        if option.name not in without:
            flags = option.launcher_flags or (option.flag.replace("reward-", ""),)
            parser.add_argument(
                *flags, dest=option.name, help=option.help.replace("%", "%%"), **option.argument
            )
            # pytest's spelling works too, before and after `--`.
            parser.add_argument(
                option.flag, dest=option.name, help=argparse.SUPPRESS, **option.argument
            )


def values_of(namespace: argparse.Namespace) -> dict[str, Any]:
    return {option.name: getattr(namespace, option.name, None) for option in OPTIONS}
