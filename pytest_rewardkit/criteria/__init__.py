"""The built-in criteria, and by name those that the tree defines."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pytest_rewardkit.criteria.commands import (
        command_output_contains,
        command_output_matches,
        command_output_matches_regex,
        command_succeeds,
    )
    from pytest_rewardkit.criteria.data import json_key_equals, json_path_equals
    from pytest_rewardkit.criteria.database import sqlite_query_equals
    from pytest_rewardkit.criteria.files import (
        diff_ratio,
        file_contains,
        file_contains_regex,
        file_exists,
        file_matches,
        file_not_exists,
        files_equal,
    )
    from pytest_rewardkit.criteria.http import http_response_contains, http_status_equals
    from pytest_rewardkit.criteria.images import image_similarity, image_size_equals
    from pytest_rewardkit.criteria.tables import csv_cell_equals, xlsx_cell_equals
    from pytest_rewardkit.criteria.tools import (
        trajectory_tool_not_used,
        trajectory_tool_used,
        trajectory_turn_count,
    )

__all__ = [
    "command_output_contains",
    "command_output_matches",
    "command_output_matches_regex",
    "command_succeeds",
    "csv_cell_equals",
    "diff_ratio",
    "file_contains",
    "file_contains_regex",
    "file_exists",
    "file_matches",
    "file_not_exists",
    "files_equal",
    "http_response_contains",
    "http_status_equals",
    "image_similarity",
    "image_size_equals",
    "json_key_equals",
    "json_path_equals",
    "sqlite_query_equals",
    "trajectory_tool_not_used",
    "trajectory_tool_used",
    "trajectory_turn_count",
    "xlsx_cell_equals",
]

_MODULE_BY_FIRST_WORD = {
    "command": "commands",
    "csv": "tables",
    "http": "http",
    "image": "images",
    "json": "data",
    "sqlite": "database",
    "trajectory": "tools",
    "xlsx": "tables",
}
BUILT_INS = {name: _MODULE_BY_FIRST_WORD.get(name.split("_")[0], "files") for name in __all__}


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    from pytest_rewardkit.criteria.registry import look_up

    return look_up(name)


def __dir__() -> list[str]:
    return __all__
