"""Do once, in the warm parent, what each session would otherwise import and compile."""

import importlib
import os

import pytest

from pytest_rewardkit.judges import client
from pytest_rewardkit.judges.agents import registry
from pytest_rewardkit.judges.models import DEFAULT_MODEL
from pytest_rewardkit.session import engine
from pytest_rewardkit.settings import Settings
from pytest_rewardkit.tree.layout import Layout

_CHECKS = 'import rewardkit as rk\nrk.file_exists(".")\nrk.file_contains("absent", "text")\n'


def warm_up(settings: Settings, layout: Layout) -> None:
    with engine.scratch_folder() as scratch:
        (tree := scratch / "tree").mkdir()
        (tree / "warming_checks.py").write_text(_CHECKS)
        shut_off = [f"--config-file={os.devnull}", f"--rootdir={tree}", "--noconftest"]
        arguments = [*shut_off, "--disable-plugin-autoload", "-p", "no:cacheprovider", str(tree)]
        own = Settings(tests=tree, workspace=scratch, out=scratch / "out" / "reward.json")
        engine.grade(engine.Request(own, arguments, supervised=False))
    if _has_llm_judge(settings, layout):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in settings.judge_env.items():
                patch.setenv(name, value)
            client.litellm()
        importlib.import_module("pytest_rewardkit.judges.llm")


def _has_llm_judge(settings: Settings, layout: Layout) -> bool:
    tables = [table.get("judge") for table in layout.judge_files.values()]
    names = [table.get("judge") if isinstance(table, dict) else None for table in tables]
    names += [None] * layout.mentions(r"def \w+\([^)]*\bjudge\b")
    others = {*registry.names(), "jev"}
    return any(str(settings.judge or name or DEFAULT_MODEL) not in others for name in names)
