"""Do once, in the warm parent, what each session would otherwise import and compile."""

import contextlib
import importlib
import pkgutil

import pytest

from pytest_rewardkit import judges
from pytest_rewardkit.batch.panels import has_llm_judge
from pytest_rewardkit.batch.parking import parked
from pytest_rewardkit.judges import client
from pytest_rewardkit.judges.models import DEFAULT_MODEL
from pytest_rewardkit.sandbox.scratch import run_folder
from pytest_rewardkit.session import engine
from pytest_rewardkit.settings import Settings
from pytest_rewardkit.tree.layout import Layout

_TREE = {
    "pytest.ini": "[pytest]\n",
    "warming_checks.py": """
import rewardkit as rk
rk.file_exists(".")
rk.file_contains("absent", "text")
rk.command_succeeds("exit 1")
""",
    "test_warming.py": "def test_warming(workspace):\n    assert [workspace] == []\n",
}


def warm_up(settings: Settings, layout: Layout) -> None:
    with run_folder() as scratch, contextlib.chdir(scratch):
        (tree := scratch / "tree").mkdir()
        for name, text in _TREE.items():
            (tree / name).write_text(text)
        arguments = [f"--confcutdir={tree}", "-p", "no:cacheprovider", str(tree)]
        if not (layout.test_files or layout.judge_files):  # a larger parent is slower to fork
            arguments.append("--disable-plugin-autoload")
        own = Settings(tests=tree, workspace=scratch, out=scratch / "out" / "reward.json")
        with pytest.MonkeyPatch.context() as patch:
            for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS"):
                patch.delenv(name, raising=False)
            engine.grade(engine.Request(own, arguments, supervised=False))
    if has_llm_judge(settings, layout):
        for module in pkgutil.iter_modules(judges.__path__, f"{judges.__name__}."):
            with contextlib.suppress(ImportError):  # of an extra
                importlib.import_module(module.name)
        if not settings.replay:
            with parked(everything_for="litellm"):
                _warm_litellm(settings)


def _warm_litellm(settings: Settings) -> None:
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.judge_env.items():
            patch.setenv(name, value)
        # Its providers and its tokenizer load on first use.
        client.price(DEFAULT_MODEL, 1, 1)
        client.count_tokens(DEFAULT_MODEL)
    client.litellm.cache_clear()  # so that the judges' process imports it again
