"""What one submission's session sees: mounts at the usual paths, or else copies."""

import contextlib
import importlib
import os
import re
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from pytest_rewardkit.batch import fixed_paths
from pytest_rewardkit.batch.host import Root, copy_file
from pytest_rewardkit.batch.jobs import Job
from pytest_rewardkit.batch.panels import agent_files
from pytest_rewardkit.errors import ConfigError, GraderError
from pytest_rewardkit.sandbox import linux, views
from pytest_rewardkit.sandbox.files import remove
from pytest_rewardkit.sandbox.forks import Child
from pytest_rewardkit.sandbox.places import Places, within
from pytest_rewardkit.sandbox.scratch import TEMPORARY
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
        self._agents = agent_files(self.settings, self.layout)
        self._installations = _installations() if self._agents else None
        self._obstacle = f"{sys.prefix} is in the way" if hidden else "mounts are not allowed here"
        if not self._mounts and (found := self._in_tree([*self.places, *TEMPORARY])):
            raise ConfigError(
                f"{found} is hard-coded, and a submission cannot have that path to itself: "
                f"{self._obstacle}. Use the `workspace` argument, paths beside __file__ and "
                "the tempfile module, or regrade where mounts are allowed"
            )
        named = [*sys.path, *os.get_exec_path(), *self.settings.judge_env.values()]
        named += [value for name, value in os.environ.items() if not name.endswith("PWD")]
        paths = {*_programs(), *self._links.values(), *map(Path, filter(os.path.isabs, named))}
        self._needed = paths | {Path(os.path.realpath(path)) for path in paths}

    def _in_tree(self, places: Iterable[Path]) -> str | None:
        return fixed_paths.in_tree(self.layout, places, self._agents)

    def _lacks_workspace(self, saved: dict[Path, Path]) -> bool:
        """A tree can do without one if it grades other artifacts, or the trajectory."""
        workspace = self.settings.workspace
        if any(within(place, workspace) or within(workspace, place) for place in saved):
            return False
        elsewhere = self.layout.mentions("|".join(["trajectory", *map(re.escape, map(str, saved))]))
        return not elsewhere or bool(self._in_tree([workspace]))

    def enter(self, job: Job, scratch: Path) -> Settings:
        """The session's settings, in terms of the view."""
        workspace = self.settings.workspace
        saved = job.submission.saved(workspace)
        if self._lacks_workspace(saved):
            raise GraderError(
                f"{job.submission.folder} has no saved {workspace}. Declare "
                f'artifacts = ["{workspace}"] in task.toml, or name another path with --workspace'
            )
        settings = replace(self.settings, html=None, **job.overrides)
        settings = (self._mounted if self._mounts else self._copied)(job, saved, settings, scratch)
        for name, destination in self._links.items():
            (settings.tests / name).unlink()
            (settings.tests / name).symlink_to(destination)
        wanted = (self.locate(job.script.directory, settings), settings.workspace)
        os.chdir(next(filter(os.path.isdir, wanted), tempfile.gettempdir()))
        os.environ["PWD"] = os.getcwd()
        os.environ.pop("REWARDKIT_LOG_DIR", None)  # agents' logs go to each one's own folder
        _trust_repositories()
        importlib.invalidate_caches()
        return settings

    def locate(self, path: str, entered: Settings) -> Path:
        """Where a path of the verifier's is in the view."""
        here = Places(entered.workspace, entered.tests, copied_from=self.settings.workspace)
        return here.locate(path)

    def _mounted(
        self, job: Job, saved: dict[Path, Path], settings: Settings, scratch: Path
    ) -> Settings:
        linux.private_mounts()
        root = Root(scratch, self.places, [*self._needed, settings.tests])
        for original in (settings.tests.resolve(), job.submission.folder):
            root.protect(original)
        for place, source in _outermost(saved).items():
            if not (within(place, DEFAULT_TESTS) or within(place, DEFAULT_OUT.parent)):
                root.place(source, place)
        root.place(settings.tests.resolve(), DEFAULT_TESTS)
        root.share(job.out, DEFAULT_OUT.parent)
        shared = {}
        for name in ("cache", "shared_limits"):
            if folder := getattr(settings, name):
                inside = self.layout.relative(folder)  # where the session knows to pass it over
                shared[name] = DEFAULT_TESTS / inside if inside else _SHARED / name
                root.share(folder, shared[name])
        if self._installations:  # or a missing CLI would be installed for each submission
            with contextlib.suppress(GraderError):  # it shows without an overlay already
                root.share(self._installations, self._installations)
        root.enter()
        if os.geteuid():
            linux.drop_capabilities()
        _use_for_temporary_files(Path("/tmp"))
        return replace(settings, tests=DEFAULT_TESTS, out=DEFAULT_OUT, **shared)

    def _copied(
        self, job: Job, saved: dict[Path, Path], settings: Settings, scratch: Path
    ) -> Settings:
        for place, source in _outermost(saved).items():
            if any(within(place, top) for top in (settings.workspace, DEFAULT_TRAJECTORY.parent)):
                _copy(source, place, scratch)
            elif within(settings.workspace, place) or self.layout.mentions(_above_or_at(place)):
                raise GraderError(f"the saved {place} cannot be shown there: {self._obstacle}")
        workspace = scratch / settings.workspace.relative_to("/")
        if found := fixed_paths.in_workspace(self.layout, workspace, [*self.places, *saved]):
            raise GraderError(
                f"the submission's own {found} is hard-coded, and it cannot be shown there: "
                f"{self._obstacle}"
            )
        tree = views.copy(settings.tests, scratch / DEFAULT_TESTS.name)
        if settings.cache and (inside := self.layout.relative(settings.cache)):
            remove(tree / inside)
        (temporary := scratch / ".tmp").mkdir()
        _use_for_temporary_files(temporary)
        return replace(
            settings,
            tests=tree,
            workspace=workspace,
            trajectory=scratch / settings.trajectory.relative_to("/"),
            out=job.out / DEFAULT_OUT.name,
        )


def _above_or_at(place: Path) -> str:
    """A tree may name /output, and add `result.json` to it later."""
    depth = 3 if within(place, _LOGS) else 2
    return rf"(?<![\w.]){re.escape(str(Path(*place.parts[:depth])))}\b"


def _installations() -> Path | None:
    from pytest_rewardkit.judges.agents.programs import installations

    with contextlib.suppress(OSError):  # then none can be installed either
        installations().mkdir(parents=True, exist_ok=True)
        return installations().resolve()
    return None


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
    if source.is_symlink() or not source.is_dir():
        copy_file(source, target)
        return
    # Links are copied as they are, so that none comes to lead to a saved file.
    for link in filter(Path.is_symlink, views.copy(source, target, shown_at=source).rglob("*")):
        destination = link.readlink()
        if top := next((top for top in (place, source) if within(destination, top)), None):
            link.unlink()
            link.symlink_to(target / destination.relative_to(top))


def _trust_repositories() -> None:
    """Saved files belong to whoever saved them, and Git refuses another user's repository."""
    count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    os.environ["GIT_CONFIG_COUNT"] = str(count + 1)
    os.environ[f"GIT_CONFIG_KEY_{count}"] = "safe.directory"
    os.environ[f"GIT_CONFIG_VALUE_{count}"] = "*"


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
