"""Make `rewardkit` and its sub-modules mean ours, also where harbor-rewardkit is installed."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

import pytest_rewardkit

_SUBMODULES = {
    "rewardkit.criteria": "pytest_rewardkit.criteria",
    "rewardkit.criteria._trajectory": "pytest_rewardkit.trajectory.plain",
    **dict.fromkeys(
        (
            f"rewardkit.{name}"
            for name in ("agents", "compare", "models", "reward", "runner", "session", "trajectory")
        ),
        "pytest_rewardkit",
    ),
}


class _Facade:
    """Loads one of the peer's sub-modules as a window on one of ours."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        target = importlib.import_module(_SUBMODULES[module.__name__])
        _forward(module, target)


def _forward(module: ModuleType, target: ModuleType) -> None:
    def look_up(name: str) -> object:
        submodule = f"{module.__name__}.{name}"
        if submodule in _SUBMODULES and name not in target.__all__:
            return importlib.import_module(submodule)
        found = vars(target).get(name)
        # A tree's criterion may be called `report` or `tables`, as a module of ours is.
        is_ours = found is not None and not isinstance(found, ModuleType)
        return found if is_ours else target.__getattr__(name)

    vars(module).update(__getattr__=look_up, __dir__=target.__dir__, __path__=[])


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, _Facade()) if name in _SUBMODULES else None  # type: ignore[arg-type]


_FINDER = _Finder()
_PACKAGE = ModuleType("rewardkit", pytest_rewardkit.__doc__)
_PACKAGE.__spec__ = ModuleSpec("rewardkit", None, is_package=True)
_forward(_PACKAGE, pytest_rewardkit)


def install() -> None:
    if _FINDER in sys.meta_path:
        sys.meta_path.remove(_FINDER)
    sys.meta_path.insert(0, _FINDER)
    if sys.modules.get("rewardkit") is not _PACKAGE:
        for name in [name for name in sys.modules if name.startswith("rewardkit.")]:
            del sys.modules[name]
        sys.modules["rewardkit"] = _PACKAGE
