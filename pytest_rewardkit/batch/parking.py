"""Keep warm modules out of sys.modules, where they would stand in for a submission's own."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


class _Parked(Loader):
    """An import that would find the same file gets the module back: not all can load twice."""

    def __init__(self, packages: set[str], everything_for: str) -> None:
        names = [name for name in sys.modules if name.partition(".")[0] in packages]
        self._modules = {name: sys.modules.pop(name) for name in names}
        self._everything_for = everything_for

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is not None or name not in self._modules:
            return None
        found, own = PathFinder.find_spec(name), getattr(self._modules[name], "__spec__", None)
        if found and found.origin != getattr(own, "origin", None):
            return None
        spec = found or ModuleSpec(name, None)  # one that is built in has no file
        spec.loader = self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        wanted = module.__name__
        del sys.modules[wanted]
        packages = {name.partition(".")[0] for name in self._modules} - sys.modules.keys()
        for name in list(self._modules):
            package = name.partition(".")[0]
            if package == wanted or (wanted == self._everything_for and package in packages):
                sys.modules[name] = self._modules.pop(name)


@contextlib.contextmanager
def parked(*, everything_for: str) -> Iterator[None]:
    """Park the packages that are first imported here. Importing the named one brings back all."""
    before = set(sys.modules)
    yield
    sys.meta_path.insert(0, _Parked(sys.modules.keys() - before, everything_for))
