"""The plugin of an xdist worker whose items are jobs. Results travel on their reports."""

import json
import os
import pickle
from typing import Any

import msgspec
import pytest

from pytest_rewardkit.batch.zygote import Zygote
from pytest_rewardkit.errors import ConfigError

RUN, RESULT, REFUSAL = "rewardkit_run", "rewardkit_result", "rewardkit_refusal"


class _JobItem(pytest.Item):
    def __init__(self, *, job: bytes, zygote: Zygote, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._job, self._zygote = job, zygote

    def runtest(self) -> None:
        try:
            result = self._zygote.grade(pickle.loads(self._job))
            said = RESULT, json.dumps(msgspec.to_builtins(result))
        except ConfigError as error:
            said = REFUSAL, str(error)
        self.user_properties.append(said)

    def teardown(self) -> None:
        self.user_properties.clear()  # it has been sent


@pytest.hookimpl(tryfirst=True)
def pytest_collection(session: pytest.Session) -> bool | None:
    config = session.config
    if not hasattr(config, "workerinput"):
        return None
    settings, digest, jobs, environment = pickle.loads(config.workerinput[RUN])
    zygote = Zygote(settings, digest, environment or _environment_of_host())
    config.add_cleanup(zygote.close)
    session.items = [
        _JobItem.from_parent(session, name=str(number), nodeid=str(number), job=job, zygote=zygote)
        for number, job in enumerate(jobs)
    ]
    config.hook.pytest_collection_finish(session=session)
    return True


def _environment_of_host() -> dict[str, str]:
    """Without what xdist adds on a remote worker."""
    found = {
        name: value for name, value in os.environ.items() if not name.startswith("PYTEST_XDIST_")
    }
    entries = found.pop("PYTHONPATH", "").split(os.pathsep)
    if kept := [entry for entry in entries if entry not in ("", os.getcwd())]:
        found["PYTHONPATH"] = os.pathsep.join(kept)
    return found
