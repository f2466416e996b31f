"""Import quickly. A verifier starts cold, so it pays for this at every trial."""

import contextlib
import gc
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

# The pytest plugins that come with us. No assert of an author's is in them.
_PLUGINS = ("pytest_rewardkit", "anyio", "huggingface_hub", "pytest_asyncio", "xdist")
_MARK = "PYTEST_DONT_REWRITE"


class _AsCompiled:
    """pytest would rewrite and compile each of their modules, and not use its bytecode."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.partition(".")[0] in _PLUGINS else None
        return spec if spec and spec.origin else None


_FINDER = _AsCompiled()


def use_bytecode() -> None:
    """Call it again after pytest has put its own import hook first."""
    if _FINDER in sys.meta_path:
        sys.meta_path.remove(_FINDER)
    sys.meta_path.insert(0, _FINDER)
    for module in filter(None, map(sys.modules.get, _PLUGINS)):
        if _MARK not in (module.__doc__ or ""):  # or the next session warns that it came too late
            module.__doc__ = f"{module.__doc__ or ''}\n{_MARK}"


@contextlib.contextmanager
def no_garbage_yet() -> Iterator[None]:
    """Around imports: what they make lives on, so the collector need never look at it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
