"""Which kinds of judge a tree has, as far as can be told without running any of it."""

from pytest_rewardkit.judges.agents import registry
from pytest_rewardkit.judges.models import DEFAULT_MODEL
from pytest_rewardkit.settings import Settings
from pytest_rewardkit.tree.layout import Layout


def agent_files(settings: Settings, layout: Layout) -> list[str]:
    return [file for file, name in _judges(settings, layout).items() if _is_agent(name, layout)]


def has_llm_judge(settings: Settings, layout: Layout) -> bool:
    names = set(_judges(settings, layout).values())
    if layout.mentions(r"def \w+\([^)]*\bjudge\b"):
        names.add(settings.judge or DEFAULT_MODEL)
    return any(name != "jev" and not _is_agent(name, layout) for name in names)


def _judges(settings: Settings, layout: Layout) -> dict[str, str]:
    """By file."""
    tables = {file: table.get("judge") for file, table in layout.judge_files.items()}
    return {
        file: str(settings.judge or (isinstance(own, dict) and own.get("judge")) or DEFAULT_MODEL)
        for file, own in tables.items()
    }


def _is_agent(name: str, layout: Layout) -> bool:
    """In a tree that registers its own, a name without a provider is taken for one of them."""
    is_bare = "/" not in name and name != "jev"
    return name in registry.names() or (is_bare and layout.mentions(r"\bregister_agent\b"))
