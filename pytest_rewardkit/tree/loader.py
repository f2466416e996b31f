"""Load each check file once, and let the tree's modules import each other by name."""

import contextlib
import importlib.util
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from posixpath import basename, dirname, join, split
from types import ModuleType
from typing import Any

from pytest_rewardkit.criteria.registry import Registry, registering_in
from pytest_rewardkit.sandbox.places import within
from pytest_rewardkit.scoring.plan import stem
from pytest_rewardkit.tree.layout import CONFTEST, Layout

_PACKAGE = "rewardkit_tree"
LIKELY_SUBMISSION = re.compile("sol|soln|solution|submission|main|app")
_LIKELY_HELPER = re.compile("^_|help|util|common|shared|support|fixture|check|grad|verif|kit")


def _chain(directory: str) -> Iterator[str]:
    yield directory
    while directory:
        yield (directory := dirname(directory))


class Loader:
    """Installed packages win over the tree's modules, so a check file may be called yaml.py."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.registry = Registry({str(layout.root / file) for file in layout.check_files})
        self.modules: dict[str, ModuleType] = {}
        self.failures: dict[str, BaseException] = {}
        self._first_path = set(sys.path)
        self._directory = ""
        self._providers: dict[
            str, set[str]
        ] = {}  # by importable name: the directories that have it
        self._parked: dict[tuple[str, str], dict[str, ModuleType]] = {}
        for file in layout.sources:
            if file.endswith(".py") and basename(file) != CONFTEST:
                path = file.removesuffix(".py").removesuffix("/__init__")
                while path:
                    path, name = split(path)
                    self._providers.setdefault(name, set()).add(path)
        self._ambiguous = [name for name, found in self._providers.items() if len(found) > 1]

    def watched(self, file: str) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def is_foreign(self, file: str) -> bool:
        """Whether someone else imports this file, under a name of their choosing."""
        return False

    def execute(self, file: str) -> ModuleType:
        return self.execute_with(file, None)

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        earlier = set(sys.modules)
        sys.meta_path.insert(0, self)
        try:
            with registering_in(self.registry):
                yield
        finally:
            sys.meta_path.remove(self)
            for name in sys.modules.keys() - earlier:
                if name.startswith(_PACKAGE) or self._home_of(sys.modules[name]) is not None:
                    del sys.modules[name]

    def load_after_predecessors(self, file: str) -> ModuleType:
        """First those that may define criteria for it. Their failures are reported for them."""
        above = set(_chain(dirname(file)))
        for other in self.layout.check_files:
            if other == file:
                break
            if dirname(other) in above:
                self.try_loading(other)
        return self.load(file)

    def try_loading(self, file: str) -> None:
        with contextlib.suppress(BaseException):
            self.load(file)

    def load(self, file: str) -> ModuleType:
        if file not in self.modules and file not in self.failures:
            outer = self._directory
            self.enter(dirname(file))
            try:
                with self.watched(file):
                    self.modules[file] = self.execute(file)
            except BaseException as error:
                self.failures[file] = error
            finally:
                self.enter(outer)
        if file in self.failures:
            raise self.failures[file]
        return self.modules[file]

    def execute_with(self, file: str, loader: Any) -> ModuleType:
        parent = _PACKAGE
        for directory in reversed(list(_chain(dirname(file)))):
            parent += f".{_identifier(basename(directory))}" if directory else ""
            if parent not in sys.modules:
                sys.modules[parent] = package = ModuleType(parent)
                package.__path__ = [str(self.layout.root / directory)]
        name = f"{parent}.{_identifier(stem(file))}"
        spec = importlib.util.spec_from_file_location(name, self.layout.root / file, loader=loader)
        assert spec and spec.loader
        module = self.modules[file] = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
        return module

    def enter(self, directory: str) -> None:
        """Make each name that several directories have mean the one nearest to `directory`."""
        if directory == self._directory:
            return
        self._directory = directory
        for name in self._ambiguous:
            wanted, present = self._nearest(name), self._home_of(sys.modules.get(name))
            if wanted is None or wanted == present or (present is None and name in sys.modules):
                continue
            if present is not None:
                family = [key for key in sys.modules if key.partition(".")[0] == name]
                self._parked[present, name] = {key: sys.modules.pop(key) for key in family}
            sys.modules.update(self._parked.pop((wanted, name), {}))

    def _nearest(self, name: str) -> str | None:
        return next(
            (found for found in _chain(self._directory) if found in self._providers[name]), None
        )

    def _home_of(self, module: object) -> str | None:
        """The directory of the tree that a module or package is in."""
        attributes = getattr(module, "__dict__", {})
        place = None
        with contextlib.suppress(Exception):  # a namespace's path is computed, and can fail
            place = next(iter(attributes.get("__path__", ())), None) or attributes.get("__file__")
        relative = self.layout.relative(Path(place)) if isinstance(place, str) else None
        return dirname(relative) if relative else None

    def added_paths(self) -> set[str]:
        """What the tree has put on sys.path from outside itself: the submission, as a rule."""
        return {
            str(entry)
            for entry in sys.path
            if entry not in self._first_path and not within(entry, self.layout.root)
        }

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if (
            name.rpartition(".")[2] not in self._providers
            or name.partition(".")[0] in sys.stdlib_module_names
        ):
            return None
        spec = self._usual(name, path)
        if path is None and (nearest := self._nearest(name)) is not None:
            if spec is None:
                self._refuse_in_place_of_submission(name, join(nearest, f"{name}.py"))
            if spec is None or within(spec.origin or "", self.layout.root):
                spec = self._usual(name, [str(self.layout.root / nearest)])
        if (
            spec
            and spec.origin in (self.registry.files or ())
            and not spec.submodule_search_locations
        ):
            file = self.layout.relative(Path(spec.origin or "")) or ""
            if not self.is_foreign(file):
                return ModuleSpec(name, _Alias(lambda: self.load(file)))  # type: ignore[arg-type]
        return spec

    def _refuse_in_place_of_submission(self, name: str, file: str) -> None:
        """If the submission lacks a module, the tree's reference must not be graded for it."""
        if not self.added_paths():
            return
        frames = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
        importer = next(filter(None, (self.layout.relative(Path(path)) for path in frames)), "")
        looks_outside = importer not in self.layout.check_files or (
            "sys.path" in self.layout.sources[importer]
        )
        is_helper = file in self.layout.check_files or _LIKELY_HELPER.search(name)
        if (
            file == importer
            or LIKELY_SUBMISSION.fullmatch(name)
            or (looks_outside and not is_helper)
        ):
            raise ModuleNotFoundError(
                f"No module named {name!r}. The tree's own is not used in place of the "
                "submission's; if it is a helper, import it before sys.path is changed",
                name=name,
            )

    def _usual(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        specs = (
            finder.find_spec(name, path)
            for finder in sys.meta_path
            if not isinstance(finder, Loader)
        )
        return next(filter(None, specs), None)


class _Alias:
    def __init__(self, load: Callable[[], ModuleType]) -> None:
        self._load = load

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        del sys.modules[module.__name__]
        sys.modules[module.__name__] = self._load()


def _identifier(name: str) -> str:
    return name.replace(".", "_dot_")
