"""Whose fault a provider's error is, and whether another try can help."""

import re

from pytest_rewardkit.errors import GraderError, SubmissionError
from pytest_rewardkit.judges import client, credentials
from pytest_rewardkit.judges.questions import InvalidAnswer
from pytest_rewardkit.judges.speaker import BatchTooLarge, Transient, Unusable

# litellm's classes and status codes differ between providers, so the words count too.
_OVERFLOW = re.compile(
    r"context.(window|length|size|limit)|(prompt|input) is too long|too many (input )?tokens"
    r"|(request|entity|payload).too.large|maximum (prompt|model) length|model token limit"
    r"|reduce the length|too many total text bytes|range of input length",
    re.I,
)
_THROTTLED = re.compile("please wait|throttl", re.I)  # litellm takes some of these for an overflow
_STATED_CONTEXT = re.compile(
    r"(?:(?:context|prompt|model) (?:length|size)(?: is| of)?|tokens allowed|limit of|tokens >)"
    r" \(?(\d{3,})",
    re.I,
)
_LARGE_SCHEMA = re.compile(r"(schema|grammar).{0,80}too (large|complex|many)", re.I)
_POLICY = re.compile(
    r"content.(policy|filter|management|exists risk)|usage polic|safety (system|reasons)"
    r"|was flagged|inappropriate content",
    re.I,
)
_MODERATED = re.compile("input was flagged", re.I)  # any other 403 is about the caller
_BAD_MEDIA = re.compile(r"image|audio", re.I)
_BLIND = re.compile(
    r"(not|n't|no endpoints found that) support (the )?(image|audio|vision|multi)"
    r"|(image|audio)\w* (input |content )?(is|are) (only|not) (supported|enabled)|not a multimodal"
    r"|unknown variant .(image_url|input_audio)|expected to be either text or image",
    re.I,
)
_MOST_IMAGES = re.compile(
    r"(?:at most|up to) (\d+) image|too many images and documents: [\d +]+> (\d+)", re.I
)
_NOT_TAKEN = re.compile(r"unsupported|n(o|')t support|unavailable|unrecognized|must be", re.I)
_OPTIONAL = {
    "response_format": re.compile(r"response.format|json_schema|structured.output", re.I),
    "reasoning_effort": re.compile(r"(argument supplied|parameter): .?reasoning.effort", re.I),
}
_NO_CREDIT = re.compile("insufficient_quota|credit balance is too low")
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
    words = _words(error)
    said = f"{model}: {words}"
    if status in (200, 422, 500) and _UNPARSED.search(words):
        return InvalidAnswer(said)  # first, since it quotes a reply that could say anything
    if (
        isinstance(error, litellm.ContentPolicyViolationError)
        or (status == 400 and _POLICY.search(words))
        or (status == 403 and _MODERATED.search(words))
    ):
        return SubmissionError(f"the provider refused the submission: {said}")
    missing = [] if variable else litellm.validate_environment(model)["missing_keys"]
    if status in (401, 403) or (missing and status in (400, 500) and _NO_KEY.search(words)):
        names = variable or " or ".join(missing or sorted(credentials.of_model(model)))
        return Unusable(f"{said} ({'Set' if missing else 'Check'} {names or 'the API key'})")
    if status == 404 or _NO_MODEL.search(words):
        return Unusable(f"unknown model {said} (Check [judge].judge and REWARDKIT_JUDGE)")
    if status == 402 or _NO_CREDIT.search(f"{words} {getattr(error, 'body', '')}"):
        return Unusable(said)
    if status in (400, 422):
        if _LARGE_SCHEMA.search(words):
            return BatchTooLarge(said)
        about_media = _BAD_MEDIA.search(words.replace(model.rpartition("/")[2], ""))
        if has_media and about_media:
            return SubmissionError(f"the provider rejected the submission's media: {said}")
    if status in (408, 409, 429) or status >= 500 or _THROTTLED.search(words):
        return Transient(said, getattr(error, "litellm_response_headers", None))
    return GraderError(said)


def _words(error: Exception) -> str:
    return str(error).split("Traceback")[0].strip()


def most_media(error: Exception) -> int | None:
    """How many the model takes, if that is the complaint, and not one of them."""
    if may_be_billed(error):
        return None
    if stated := _MOST_IMAGES.search(words := _words(error)):
        return int(stated[1] or stated[2])
    return 0 if _BLIND.search(words) else None


def refused_parameter(error: Exception) -> str:
    """The parameter that the provider does not take, if a call can do without it."""
    words = _words(error)
    if getattr(error, "status_code", None) in (400, 422) and _NOT_TAKEN.search(words):
        return next((name for name, named in _OPTIONAL.items() if named.search(words)), "")
    return ""


def stated_context(error: Exception) -> int | None:
    found = _STATED_CONTEXT.search(_words(error))
    return int(found[1]) if found else None


def overflows(error: Exception) -> bool:
    status, words = getattr(error, "status_code", None), _words(error)
    known = isinstance(error, client.litellm().ContextWindowExceededError)
    too_long = known or status == 413 or (status == 400 and _OVERFLOW.search(words))
    return bool(too_long) and not _THROTTLED.search(words)


def may_be_billed(error: Exception) -> bool:
    """The model may have done its work, though no reply could be read."""
    return isinstance(error, client.litellm().Timeout) or bool(_UNPARSED.search(str(error)))
