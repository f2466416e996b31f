"""Ask one question until the answer is valid, or the attempts or the time run out."""

import asyncio
import random
from dataclasses import dataclass

from pytest_rewardkit.errors import GraderError
from pytest_rewardkit.judges import prompt
from pytest_rewardkit.judges.limits import NotAsked
from pytest_rewardkit.judges.questions import MAX_ANSWERS, MAX_FAILURES, InvalidAnswer, Question
from pytest_rewardkit.judges.speaker import Adjusted, Speaker, Transient, Unusable

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30
_OUTAGE = 16  # this many questions in a row out of retries, and the rest are not tried


@dataclass
class Caller:
    speaker: Speaker
    calls: int = 0
    failures_in_a_row: int = 0

    async def reply(self, question: Question) -> str:
        seconds = self.speaker.panel.judge.timeout
        invalid, failures, correction, last = 0, 0, "", "no reply"
        try:
            async with asyncio.timeout(seconds) as limit:
                while invalid < MAX_ANSWERS and failures < MAX_FAILURES:
                    try:
                        return await self._attempt(question, correction)
                    except InvalidAnswer as error:
                        invalid, last = invalid + 1, str(error)
                        correction = prompt.correction(last)
                    except Transient as error:
                        failures, last = failures + 1, str(error)
                        if failures < MAX_FAILURES and not isinstance(error, Adjusted):
                            await _pause(error, failures, limit)
            cause = f"no valid verdict in {invalid + failures} attempts: {last}"
        except TimeoutError:
            cause = f"no verdict within the judge's timeout of {seconds:g} s: {last}"
        self.failures_in_a_row += invalid < MAX_ANSWERS
        raise (Unusable if self.failures_in_a_row >= _OUTAGE else GraderError)(cause)

    async def _attempt(self, question: Question, correction: str) -> str:
        self.calls += 1
        try:
            reply = await self.speaker.ask(question, correction)
        except NotAsked:
            self.calls -= 1
            raise
        self.speaker.read(question, reply)
        self.failures_in_a_row = 0
        return reply


async def _pause(error: Transient, failures: int, limit: asyncio.Timeout) -> None:
    backoff = min(_FIRST_PAUSE * 2 ** (failures - 1), _LONGEST_PAUSE)
    seconds = max(backoff * random.uniform(0.75, 1), error.retry_after)
    if asyncio.get_running_loop().time() + seconds >= (limit.when() or 0):
        raise TimeoutError
    await asyncio.sleep(seconds)
