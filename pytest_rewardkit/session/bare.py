"""Run a check that has no fixtures in one phase: pytest's other two cost more than most checks."""

import pytest

from pytest_rewardkit.session import reports

_DO_NOTHING_FOR_BARE_CHECKS = ("_pytest.", "anyio.", "pytest_asyncio.", "pytest_rewardkit.")
_WATCHING = ("usepdb", "trace", "setupshow", "setuponly", "log_cli_level", "log_file")


def is_unobserved(config: pytest.Config) -> bool:
    """Whether no option and no other plugin takes part in an item's phases."""
    hook = config.hook
    phases = hook.pytest_runtest_setup, hook.pytest_runtest_call, hook.pytest_runtest_teardown
    modules = [found.function.__module__ for phase in phases for found in phase.get_hookimpls()]
    return (
        all(module.startswith(_DO_NOTHING_FOR_BARE_CHECKS) for module in modules)
        and config.pluginmanager.has_plugin("capturemanager")
        and not any(getattr(config.option, name, None) for name in _WATCHING)
        and config.pluginmanager.has_plugin("logging")
        and not (config.getini("log_cli") or config.getini("log_file"))
    )


def run(item: pytest.Item) -> pytest.TestReport:
    """Report all but its teardown."""
    hook = item.ihook
    hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    hook.pytest_runtest_logreport(report=reports.empty(item.nodeid, item.location, "setup"))
    capture = item.config.pluginmanager.get_plugin("capturemanager")
    assert capture
    with capture.item_capture("call", item):
        call = pytest.CallInfo.from_call(
            item.runtest, "call", reraise=(KeyboardInterrupt, pytest.exit.Exception)
        )
    report: pytest.TestReport = hook.pytest_runtest_makereport(item=item, call=call)
    hook.pytest_runtest_logreport(report=report)
    return report
