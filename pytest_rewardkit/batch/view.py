"""What one submission's session sees: mounts at the usual paths, or else copies."""

import importlib
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from pytest_rewardkit.batch import fixed_paths
from pytest_rewardkit.batch.host import Root
from pytest_rewardkit.batch.jobs import Job
from pytest_rewardkit.errors import GraderError
from pytest_rewardkit.sandbox import linux, views
from pytest_rewardkit.sandbox.files import remove
from pytest_rewardkit.sandbox.forks import Child
from pytest_rewardkit.sandbox.places import within
from pytest_rewardkit.settings import (
    DEFAULT_OUT,
    DEFAULT_TESTS,
    DEFAULT_TRAJECTORY,
    DEFAULT_WORKSPACE,
    Settings,
)
from pytest_rewardkit.tree.layout import Layout

_LOGS = DEFAULT_OUT.parents[1]
_SHARED = Path("/.rewardkit")
_USUAL = (DEFAULT_WORKSPACE, DEFAULT_TESTS, _LOGS, _SHARED)


@dataclass
class Viewer:
    """Made once for a tree. `enter` changes the calling process for good."""

    settings: Settings
    layout: Layout

    def __post_init__(self) -> None:
        self._links = _links_out(self.layout)
        self.places = (*_USUAL, self.settings.workspace)
        hidden = any(within(path, place) for path in _programs() for place in self.places)
        self._mounts = not hidden and Child(_can_mount).result()
        if not self._mounts:
            cause = f"{sys.prefix} would be hidden" if hidden else "mounts are not allowed here"
            fixed_paths.refuse(self.layout, self.places, cause)
        named = [*sys.path, *os.get_exec_path(), *self.settings.judge_env.values()]
        named += [value for name, value in os.environ.items() if not name.endswith("PWD")]
        paths = {*_programs(), *self._links.values(), *map(Path, filter(os.path.isabs, named))}
        self._needed = paths | {Path(os.path.realpath(path)) for path in paths}

    def enter(self, job: Job, scratch: Path) -> Settings:
        """The session's settings, in terms of the view."""
        workspace = self.settings.workspace
        saved = job.submission.saved(workspace)
        if workspace not in saved and fixed_paths.find(self.layout, [workspace]):
            raise GraderError(
                f"{job.submission.folder} has no saved {workspace}. Declare "
                f'artifacts = ["{workspace}"] in task.toml, or name another path with --workspace'
            )
        settings = replace(self.settings, html=None, **job.overrides)
        settings = (self._mounted if self._mounts else self._copied)(job, saved, settings, scratch)
        for name, destination in self._links.items():
            (settings.tests / name).unlink()
            (settings.tests / name).symlink_to(destination)
        os.chdir(settings.workspace if settings.workspace.is_dir() else tempfile.gettempdir())
        os.environ["PWD"] = os.getcwd()
        importlib.invalidate_caches()
        return settings

    def _mounted(
        self, job: Job, saved: dict[Path, Path], settings: Settings, scratch: Path
    ) -> Settings:
        linux.private_mounts()
        root = Root(scratch, self.places, [*self._needed, settings.tests])
        for original in (settings.tests, job.submission.folder):
            root.protect(original)
        for place, source in _outermost(saved).items():
            if not (within(place, DEFAULT_TESTS) or within(place, DEFAULT_OUT.parent)):
                root.place(source, place)
        root.place(settings.tests, DEFAULT_TESTS)
        root.share(job.out, DEFAULT_OUT.parent)
        shared = {}
        for name in ("cache", "shared_limits"):
            if folder := getattr(settings, name):
                inside = self.layout.relative(folder)  # where the session knows to pass it over
                shared[name] = DEFAULT_TESTS / inside if inside else _SHARED / name
                root.share(folder, shared[name])
        root.enter()
        if os.geteuid():
            linux.drop_capabilities()
        _use_for_temporary_files(Path("/tmp"))
        return replace(
            settings, tests=DEFAULT_TESTS, trajectory=DEFAULT_TRAJECTORY, out=DEFAULT_OUT, **shared
        )

    def _copied(
        self, job: Job, saved: dict[Path, Path], settings: Settings, scratch: Path
    ) -> Settings:
        for place, source in _outermost(saved).items():
            follows = within(place, settings.workspace) or within(place, DEFAULT_TRAJECTORY.parent)
            if follows:
                _copy(source, place, scratch)
            elif self.layout.mentions(fixed_paths.pattern([place])):
                raise GraderError(f"without mounts, the saved {place} cannot be shown at its path")
        tree = views.copy(settings.tests, scratch / DEFAULT_TESTS.name)
        if settings.cache and (inside := self.layout.relative(settings.cache)):
            remove(tree / inside)
        (temporary := scratch / ".tmp").mkdir()
        _use_for_temporary_files(temporary)
        return replace(
            settings,
            tests=tree,
            workspace=scratch / settings.workspace.relative_to("/"),
            trajectory=scratch / DEFAULT_TRAJECTORY.relative_to("/"),
            out=job.out / DEFAULT_OUT.name,
        )


def _programs() -> list[Path]:
    return [Path(path) for path in (sys.prefix, sys.base_prefix, os.path.dirname(__file__))]


def _can_mount() -> bool:
    try:
        linux.private_mounts()
        os.chroot("/")
        linux.mount("tmpfs", tempfile.gettempdir(), "tmpfs")
    except OSError:
        return False
    return True


def _copy(source: Path, place: Path, root: Path) -> None:
    """To `place` below `root`. Absolute links into `place` follow."""
    (target := root / place.relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
    if not source.is_dir():
        remove(target)
        shutil.copy2(source, target)
        return
    for link in filter(Path.is_symlink, views.copy(source, target).rglob("*")):
        if within(destination := link.readlink(), place):
            link.unlink()
            link.symlink_to(root / destination.relative_to("/"))


def _use_for_temporary_files(folder: Path) -> None:
    tempfile.tempdir = os.environ["TMPDIR"] = str(folder)


def _outermost(saved: dict[Path, Path]) -> dict[Path, Path]:
    """Without those that come along with a directory above them."""
    return {
        place: source
        for place, source in saved.items()
        if not any(
            above in saved and saved[above] / place.relative_to(above) == source
            for above in place.parents
        )
    }


def _links_out(layout: Layout) -> dict[str, Path]:
    """The tree's links that would dangle if it were moved, with where they lead."""
    root = layout.root.resolve()
    names = {str(path) for file in layout.stamps for path in (Path(file), *Path(file).parents)}
    return {
        name: (root / name).resolve()
        for name in names
        if (root / name).is_symlink()
        and within((root / name).parent.resolve(), root)
        and not within((root / name).resolve(), root)
    }
