"""Find the submissions in workspace folders, Harbor trials and Harbor jobs."""

import contextlib
import hashlib
import json
import math
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from pytest_rewardkit.errors import ConfigError, GraderError
from pytest_rewardkit.sandbox.places import within
from pytest_rewardkit.settings import DEFAULT_TRAJECTORY, DEFAULT_WORKSPACE

_STEPS = "steps"
_FILES_OF_A_JOB = ("config.json", "lock.json", "result.json", "job.log")
# Beside a workspace folder, after its name: its trajectory, or all of its /logs/agent.
_TRAJECTORY_SUFFIX, _LOGS_SUFFIX = f".{DEFAULT_TRAJECTORY.name}", ".agent"


class Submission(msgspec.Struct, kw_only=True, frozen=True):
    name: str
    workspace: Path
    trajectory: Path  # need not exist
    logs: Path | None = None  # the folder that holds the trajectory, if it is this one's alone
    previous: dict[str, float] | None = None  # the rewards that its trial recorded
    trial: Path | None = None  # the folder of a trial, or of one step

    @property
    def folder(self) -> Path:
        return self.trial or self.workspace

    def saved(self, workspace: Path) -> dict[Path, Path]:
        """What was saved, by the path that it had when the agent worked in `workspace`.

        A file that Harbor asked for and the agent never wrote is listed, and does not exist.
        """
        found = {workspace: self.workspace}
        if self.logs:
            found[DEFAULT_TRAJECTORY.parent] = self.logs
        else:
            found[DEFAULT_TRAJECTORY] = self.trajectory
        if self.trial:
            found[workspace] = self.trial / "artifacts" / workspace.relative_to("/")
        found = {place: source.resolve() for place, source in found.items() if source.exists()}
        for entry in _manifest(self.trial) if self.trial else ():
            place = Path(os.path.normpath(workspace / entry.source))
            source = self.folder / entry.destination
            if entry.status == "failed" and within(workspace, place):
                raise GraderError(f"{self.folder}: Harbor failed to save {place}")
            # Git and object stores drop an empty directory, and Harbor always saves one.
            if entry.status == "ok" and entry.type == "file" and not os.path.lexists(source):
                raise GraderError(f"{source} is in the manifest, and is no longer there")
            unwritten = entry.status == "failed" and not within(place, DEFAULT_TRAJECTORY.parent)
            if unwritten or (entry.status in ("ok", "empty") and os.path.lexists(source)):
                found[place] = source.resolve() if place == workspace else source
        return dict(sorted(found.items()))

    def stamp(self) -> str:
        """Changes when one of its files does, and reads none of them."""
        digest = hashlib.sha256(os.fsencode(self.folder))
        logs = _files_below(self.logs) if self.logs and not self.trial else ()
        for path in chain([str(self.trajectory)], _files_below(self.folder), logs):
            with contextlib.suppress(OSError):
                status = os.lstat(path)
                facts = (path, status.st_mode, status.st_size, status.st_ctime_ns)
                digest.update(ascii(facts).encode())
        return digest.hexdigest()[:16]


class _Artifact(msgspec.Struct):
    source: str
    destination: str
    status: str
    type: str = "directory"


def _manifest(trial: Path) -> list[_Artifact]:
    file = trial / "artifacts" / "manifest.json"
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


def find_submissions(paths: Sequence[Path], tree: Path | None = None) -> list[Submission]:
    """With the `tree` of one step of a task, the other steps of a trial are left out."""
    named = dict.fromkeys(map(os.path.abspath, paths))
    companions = {name + suffix for name in named for suffix in (_TRAJECTORY_SUFFIX, _LOGS_SUFFIX)}
    found: dict[str, Submission] = {}
    for path in (path for path in named if path not in companions):
        for submission in _in_folder(Path(path)):
            if not submission.name.isprintable():
                raise ConfigError(f"{str(submission.folder)!a}: rename it with printable text")
            if (other := found.setdefault(submission.name, submission)) != submission:
                raise _clash(other, submission)
    for name, step in found.items():
        if "/" in name and (whole := found.get(name.partition("/")[0])):
            raise _clash(whole, step)
    return _for_tree(list(found.values()), tree.resolve()) if tree else list(found.values())


def _clash(first: Submission, second: Submission) -> ConfigError:
    return ConfigError(
        f"{first.folder} and {second.folder} are both named {first.name!r}. A submission is named "
        "by its folder: rename one, or give a link to it that has another name"
    )


def _for_tree(found: list[Submission], tree: Path) -> list[Submission]:
    """Harbor grades a step with the task's tests/, and over it the step's own if there is one."""
    steps = {one.name.partition("/")[2] for one in found} - {""}
    is_of_step = tree.parent.parent.name == _STEPS
    task = tree.parents[2] if is_of_step else tree.parent
    if not (steps and tree.name == "tests" and (task / "task.toml").is_file()):
        return found
    for step in [tree.parent.name] if is_of_step else sorted(steps):
        own, shared = task / _STEPS / step / "tests", task / "tests"
        if any(shared.glob("*")) if is_of_step else own.is_dir():
            raise ConfigError(
                f"Harbor grades the step {step!r} with {own} laid over {shared}. Copy both into "
                f"one tree, and name the steps that it is for, as in JOB/*/{_STEPS}/{step}"
            )
    if not is_of_step:
        return found
    if tree.parent.name not in steps:
        raise ConfigError(f"no trial reached the step {tree.parent.name!r}, which {tree} is for")
    return [one for one in found if one.name.partition("/")[2] in ("", tree.parent.name)]


def _in_folder(folder: Path) -> list[Submission]:
    if not (folder.is_dir() and folder.name):
        raise ConfigError(f"{folder}: a submission is a workspace, trial or job folder")
    if _trial_record(folder):
        return _in_trial(folder)
    if folder.parent.name == _STEPS and _trial_record(folder.parents[1]):
        return [step for step in _in_trial(folder.parents[1]) if step.trial == folder.resolve()]
    if _is_job(folder) or _holds_only(folder, _trial_record):
        return _in_job(folder)
    if _holds_only(folder, _is_job):
        raise ConfigError(f"{folder} is a folder of jobs. Name the jobs in it")
    return [_of_workspace(folder)]


def _is_job(folder: Path) -> bool:
    return "n_total_trials" in _read(folder / "result.json") and (folder / "config.json").is_file()


def _holds_only(folder: Path, is_kind: Callable[[Path], object]) -> bool:
    entries = [entry for entry in folder.glob("[!.]*") if entry.name not in _FILES_OF_A_JOB]
    return bool(entries) and all(map(is_kind, entries))


def _of_workspace(folder: Path) -> Submission:
    logs, alone = (Path(f"{folder}{end}").resolve() for end in (_LOGS_SUFFIX, _TRAJECTORY_SUFFIX))
    if logs.is_dir() and alone.exists():
        raise ConfigError(f"{folder} has both {logs.name} and {alone.name} beside it; keep one")
    return Submission(
        name=folder.name,
        workspace=folder.resolve(),
        trajectory=logs / DEFAULT_TRAJECTORY.name if logs.is_dir() else alone,
        logs=logs if logs.is_dir() else None,
    )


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
        rewards = msgspec.convert(result["verifier_result"]["rewards"], dict[str, float])
        previous = rewards if all(map(math.isfinite, rewards.values())) else None
    return Submission(
        name=name,
        workspace=folder / "artifacts" / DEFAULT_WORKSPACE.name,
        trajectory=folder / "agent" / DEFAULT_TRAJECTORY.name,
        logs=folder / "agent",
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
