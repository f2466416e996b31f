"""The paths that an agent is pointed to, and the links that it must not follow."""

import glob
import itertools
import os
from dataclasses import dataclass, field
from pathlib import Path

from pytest_rewardkit.errors import GraderError, SubmissionError
from pytest_rewardkit.judges.evidence import NO_EVIDENCE
from pytest_rewardkit.judges.models import AgentJudge
from pytest_rewardkit.sandbox import places
from pytest_rewardkit.sandbox.listings import walk


@dataclass
class Briefing:
    files: list[str] = field(default_factory=list)
    references: list[str] = field(default_factory=list)
    trajectory: list[str] = field(default_factory=list)
    missing: dict[str, str] = field(default_factory=dict)  # with the cause

    @classmethod
    def of(cls, judge: AgentJudge, files: tuple[str, ...]) -> "Briefing":
        here, briefing = places.current(), cls()
        if places.within(cwd := here.locate(judge.cwd or "."), here.workspace):
            here.require_workspace()
        if not here.follow(cwd, may_leave=True).is_dir():
            fault = SubmissionError if places.within(cwd, here.workspace) else GraderError
            raise fault(f"judge.cwd: {cwd} is not a directory")
        for path in filter(None, (judge.reference, *files)):
            if path == judge.reference or here.in_tree(here.locate(path)):
                here.follow(here.locate(path))  # refuses one that was tampered with
                briefing.references.append(path)
            else:
                briefing._add(path, briefing.files)
        if judge.atif_trajectory:
            briefing._add(judge.atif_trajectory, briefing.trajectory)
        # Without its trajectory, "it did not cheat" would pass.
        needed = briefing.trajectory if judge.atif_trajectory else briefing.files
        if briefing.missing and not needed:
            raise SubmissionError(NO_EVIDENCE + "; ".join(briefing.missing.values()))
        return briefing

    def _add(self, path: str, found: list[str]) -> None:
        here = places.current()
        located = here.locate(path)
        pattern = str(located) if os.path.isabs(path) else path
        names = glob.iglob(pattern, root_dir=here.workspace, recursive=True)
        cause = f"{path} does not exist"
        for candidate in itertools.chain([located], map(here.locate, names)):
            try:
                if here.follow(candidate).exists():
                    found.append(path)
                    return
            except SubmissionError as error:
                cause = str(error)
        self.missing[path] = cause

    def paths(self) -> dict[str, list[str]]:
        """As they are in the present view, by what the prompt calls them."""
        named = {
            "Start with these files of the submission": self.files,
            "References from the task's author, not the submission": self.references,
            "The record of the agent's run, also data": self.trajectory,
            "Treat these as missing, and do not open them": list(self.missing),
        }
        locate = places.current().locate
        return {what: [str(locate(path)) for path in paths] for what, paths in named.items()}


def whereabouts(cwd: Path) -> str:
    """Where the submission is. An author who sets `cwd` elsewhere may have no workspace."""
    here = places.current()
    if places.within(cwd, here.workspace):
        return str(here.workspace)
    return f"{cwd} or {here.workspace}" if here.had_workspace else str(cwd)


def links_into_tree() -> list[str]:
    """Through these, a judge would take the author's answers for the submission's work."""
    here = places.current()
    real = places.Places(workspace=here.workspace.resolve(), tree=here.tree.resolve())
    links = ((name, entry.path) for name, entry in walk(real.workspace) if entry.is_symlink())
    return sorted(
        name
        for name, link in links
        if real.in_tree(os.path.realpath(link)) and not real.in_tree(link)
    )
