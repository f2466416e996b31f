"""Whose fault a provider's error is, and whether another try can help."""

import re

from pytest_rewardkit.errors import GraderError, SubmissionError
from pytest_rewardkit.judges import client, credentials
from pytest_rewardkit.judges.questions import InvalidAnswer
from pytest_rewardkit.judges.speaker import BatchTooLarge, Transient, Unusable

_OVERFLOW = re.compile(
    r"context.(window|length|size)|prompt is too long|too many tokens|request.too.large", re.I
)
_LARGE_SCHEMA = re.compile(r"(schema|grammar).{0,60}too (large|complex|many)", re.I)
_POLICY = re.compile(r"content.(policy|filter|management)|usage polic|safety system", re.I)
_BAD_MEDIA = re.compile(r"image|audio", re.I)
_BLIND = re.compile(
    r"(not|n't) support (image|vision|multi)|only supported by|input is not supported", re.I
)
_NO_KEY = re.compile(r"api.?key|credentials", re.I)
_UNPARSED = re.compile(
    r"Invalid response object|Unable to get json|Empty or invalid response"
    r"|no 'choices'|has no attribute",
    re.I,
)


def classified(error: Exception, model: str, has_media: bool) -> Exception:
    litellm, status = client.litellm(), getattr(error, "status_code", 500)
    said = f"{model}: {str(error).split('Traceback')[0].strip()[:600]}"
    missing = litellm.validate_environment(model)["missing_keys"]
    if status in (401, 403) or (missing and _NO_KEY.search(said)):
        names = missing or sorted(credentials.of_model(model)) or ["the provider's API key"]
        return Unusable(f"{said} ({'Set' if missing else 'Check'} {' or '.join(names)})")
    if isinstance(error, litellm.ContentPolicyViolationError) or (
        status == 400 and _POLICY.search(said)
    ):
        return SubmissionError(f"the provider refused the submission: {said}")
    if status in (400, 422):
        if _LARGE_SCHEMA.search(said):
            return BatchTooLarge(said)
        if has_media and _BAD_MEDIA.search(said) and not _BLIND.search(said):
            return SubmissionError(f"the provider rejected the submission's media: {said}")
    if _UNPARSED.search(said):
        return InvalidAnswer(said)
    if status == 404 or "LLM Provider NOT provided" in said:
        return Unusable(f"unknown model {said} (Check [judge].judge and REWARDKIT_JUDGE)")
    if status in (408, 409, 429) or status >= 500:
        return Transient(said, getattr(error, "litellm_response_headers", None))
    return GraderError(said)


def overflows(error: Exception) -> bool:
    status = getattr(error, "status_code", None)
    known = isinstance(error, client.litellm().ContextWindowExceededError)
    return known or status == 413 or (status == 400 and bool(_OVERFLOW.search(str(error))))
