"""Find the submissions in workspace folders, Harbor trials and Harbor jobs."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from pytest_rewardkit.errors import ConfigError, GraderError
from pytest_rewardkit.settings import DEFAULT_TRAJECTORY, DEFAULT_WORKSPACE

_STEPS = "steps"


class Submission(msgspec.Struct, kw_only=True, frozen=True):
    name: str
    workspace: Path
    trajectory: Path  # need not exist
    previous: dict[str, float] | None = None  # the rewards that its trial recorded
    trial: Path | None = None  # the folder of a trial, or of one step

    @property
    def folder(self) -> Path:
        return self.trial or self.workspace

    def saved(self, workspace: Path) -> dict[Path, Path]:
        """What was saved, by the path that it had when the agent worked in `workspace`."""
        if not self.trial:
            found = {workspace: self.workspace, DEFAULT_TRAJECTORY: self.trajectory}
        else:
            artifacts = self.trial / "artifacts"
            found = {
                workspace: artifacts / workspace.relative_to("/"),
                DEFAULT_TRAJECTORY.parent: self.trajectory.parent,
            }
            for entry in _manifest(artifacts / "manifest.json"):
                place = Path(os.path.normpath(workspace / entry.source))
                if entry.status == "failed" and place == workspace:
                    raise GraderError(f"{self.trial}: Harbor failed to save {workspace}")
                if entry.status in ("ok", "empty"):
                    found[place] = self.trial / entry.destination
        return {place: source for place, source in sorted(found.items()) if source.exists()}

    def stamp(self) -> str:
        """Changes when one of its files does, and reads none of them."""
        digest = hashlib.sha256(os.fsencode(self.folder))
        for path in (str(self.trajectory), *_files_below(self.folder)):
            with contextlib.suppress(OSError):
                status = os.lstat(path)
                facts = (path, status.st_mode, status.st_size, status.st_mtime_ns)
                digest.update(ascii(facts).encode())
        return digest.hexdigest()[:16]


class _Artifact(msgspec.Struct):
    source: str
    destination: str
    status: str


def _manifest(file: Path) -> list[_Artifact]:
    try:
        return msgspec.json.decode(file.read_bytes(), type=list[_Artifact])
    except FileNotFoundError:
        return []
    except (OSError, msgspec.DecodeError) as error:
        raise GraderError(f"{file}: {error}") from None


def _files_below(top: Path) -> Iterator[str]:
    for folder, directories, files in os.walk(top):
        directories.sort()
        yield from (os.path.join(folder, name) for name in (*directories, *sorted(files)))


def find_submissions(paths: Sequence[Path]) -> list[Submission]:
    found: dict[str, Submission] = {}
    for path in paths:
        for submission in _in_folder(Path(os.path.abspath(path))):
            if not submission.name.isprintable():
                raise ConfigError(f"{str(submission.folder)!a}: rename it with printable text")
            if other := found.get(submission.name):
                raise ConfigError(
                    f"{other.folder} and {submission.folder} are both named {submission.name!r}. "
                    "A submission is named by its folder"
                )
            found[submission.name] = submission
    return list(found.values())


def _in_folder(folder: Path) -> list[Submission]:
    if not (folder.is_dir() and folder.name):
        raise ConfigError(f"{folder}: a submission is a workspace, trial or job folder")
    if _trial_record(folder):
        return _in_trial(folder)
    if folder.parent.name == _STEPS and _trial_record(folder.parents[1]):
        return [step for step in _in_trial(folder.parents[1]) if step.trial == folder.resolve()]
    if "n_total_trials" in _read(folder / "result.json") and (folder / "config.json").is_file():
        return _in_job(folder)
    trajectory = folder.with_name(f"{folder.name}.{DEFAULT_TRAJECTORY.name}").resolve()
    return [Submission(name=folder.name, workspace=folder.resolve(), trajectory=trajectory)]


def _in_job(job: Path) -> list[Submission]:
    tasks, found = set(), []
    for trial in sorted(job.iterdir()):
        if record := _trial_record(trial):
            tasks |= {str(record["task_name"])} if "task_name" in record else set()
            found += _in_trial(trial)
    if len(tasks) > 1:
        raise ConfigError(
            f"{job} holds trials of several tasks ({', '.join(sorted(tasks)[:5])}), which one tree "
            f"may not fit. Name the trials instead, as in {job}/TASK__*"
        )
    if not found:
        raise ConfigError(f"{job}: this job has no trials")
    return found


def _in_trial(trial: Path) -> list[Submission]:
    record = _trial_record(trial)
    steps = sorted(step for step in (trial / _STEPS).glob("*") if step.is_dir())
    results = {step.get("step_name"): step for step in record.get("step_results") or ()}
    return [
        _of_harbor(f"{trial.name}/{step.name}", step, results.get(step.name, {})) for step in steps
    ] or [_of_harbor(trial.name, trial, record)]


def _of_harbor(name: str, folder: Path, result: dict[str, Any]) -> Submission:
    folder, previous = folder.resolve(), None
    with contextlib.suppress(KeyError, TypeError, msgspec.ValidationError):
        previous = msgspec.convert(result["verifier_result"]["rewards"], dict[str, float])
    return Submission(
        name=name,
        workspace=folder / "artifacts" / DEFAULT_WORKSPACE.name,
        trajectory=folder / "agent" / DEFAULT_TRAJECTORY.name,
        previous=previous,
        trial=folder,
    )


def _trial_record(folder: Path) -> dict[str, Any]:
    """Empty for any other folder. A trial that was interrupted has only its configuration."""
    if any((folder / part).is_dir() for part in ("agent", "artifacts", _STEPS)):
        for name in ("result.json", "config.json"):
            if "trial_name" in (record := _read(folder / name)):
                return record
    return {}


def _read(file: Path) -> dict[str, Any]:
    """A workspace may have a file of this name too, with anything in it."""
    with contextlib.suppress(OSError, ValueError, RecursionError):
        if file.is_file() and isinstance(content := json.loads(file.read_bytes()), dict):
            return content
    return {}
