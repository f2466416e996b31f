"""Whose fault a provider's error is, and whether another try can help."""

import re

from pytest_rewardkit.errors import GraderError, SubmissionError
from pytest_rewardkit.judges import client, credentials
from pytest_rewardkit.judges.questions import InvalidAnswer
from pytest_rewardkit.judges.speaker import BatchTooLarge, Transient, Unusable

# litellm's classes and status codes differ between providers, so the words count too.
_OVERFLOW = re.compile(
    r"context.(window|length|size)|(prompt|input) is too long|too many (input )?tokens"
    r"|(request|entity|payload).too.large",
    re.I,
)
_LARGE_SCHEMA = re.compile(r"(schema|grammar).{0,80}too (large|complex|many)", re.I)
_POLICY = re.compile(
    r"content.(policy|filter|management)|usage polic|safety system|input was flagged", re.I
)
_BAD_MEDIA = re.compile(r"image|audio", re.I)
_BLIND = re.compile(
    r"(not|n't) support (the )?(image|audio|vision|multi)|only supported by|input is not supported"
    r"|not a multimodal",
    re.I,
)
_NO_KEY = re.compile(r"api.?key|credentials", re.I)
_NO_MODEL = re.compile(r"Provider NOT provided|not a valid model|model identifier is invalid", re.I)
_UNPARSED = re.compile(
    r"Invalid response object|Unable to get json|Empty or invalid response|no 'choices'"
    r"|has no attribute|Error converting to valid response|line \d+ column \d+ \(char"
    r"|APIConnectionError: '\w+'$",
    re.I,
)


def classified(error: Exception, model: str, *, has_media: bool, variable: str = "") -> Exception:
    """`has_media`: of the submission. `variable` held the credential, if not the usual one."""
    litellm, status = client.litellm(), getattr(error, "status_code", 500)
    words = str(error).split("Traceback")[0].strip()
    said = f"{model}: {words}"
    if status in (200, 422, 500) and _UNPARSED.search(words):
        return InvalidAnswer(said)  # first, since it quotes a reply that could say anything
    if isinstance(error, litellm.ContentPolicyViolationError) or (
        status in (400, 403) and _POLICY.search(words)
    ):
        return SubmissionError(f"the provider refused the submission: {said}")
    missing = [] if variable else litellm.validate_environment(model)["missing_keys"]
    if status in (401, 403) or (missing and status in (400, 500) and _NO_KEY.search(words)):
        names = variable or " or ".join(missing or sorted(credentials.of_model(model)))
        return Unusable(f"{said} ({'Set' if missing else 'Check'} {names or 'the API key'})")
    if status == 404 or _NO_MODEL.search(words):
        return Unusable(f"unknown model {said} (Check [judge].judge and REWARDKIT_JUDGE)")
    if status == 402 or getattr(error, "code", None) == "insufficient_quota":
        return Unusable(said)
    if status in (400, 422):
        if _LARGE_SCHEMA.search(words):
            return BatchTooLarge(said)
        about_media = _BAD_MEDIA.search(words.replace(model.rpartition("/")[2], ""))
        if has_media and about_media and not _BLIND.search(words):
            return SubmissionError(f"the provider rejected the submission's media: {said}")
    if status in (408, 409, 429) or status >= 500:
        return Transient(said, getattr(error, "litellm_response_headers", None))
    return GraderError(said)


def overflows(error: Exception) -> bool:
    status = getattr(error, "status_code", None)
    known = isinstance(error, client.litellm().ContextWindowExceededError)
    return known or status == 413 or (status == 400 and bool(_OVERFLOW.search(str(error))))


def may_be_billed(error: Exception) -> bool:
    """The model may have done its work, though no reply could be read."""
    return isinstance(error, client.litellm().Timeout) or bool(_UNPARSED.search(str(error)))
