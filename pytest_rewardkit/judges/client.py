"""Import litellm safely, and ask it about a model."""

import contextlib
import functools
import gc
import os
from dataclasses import dataclass
from typing import Any

# Without these, litellm fetches tables from the network, and loads a .env that could be the
# submission's.
_ENVIRONMENT = {
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}
_UNKNOWN_CONTEXT = 128_000  # if it is less, the provider says so and the evidence is cut further
_SAMPLES, _SAMPLE_SIZE = 16, 500


@functools.cache
def litellm() -> Any:
    os.environ.update({**_ENVIRONMENT, **os.environ, "LITELLM_MODE": _ENVIRONMENT["LITELLM_MODE"]})
    collecting = gc.isenabled()
    gc.disable()  # 2,500 modules make objects that all stay: collecting them is wasted time
    try:
        import litellm as module
    finally:
        gc.freeze()
        if collecting:
            gc.enable()
    module.suppress_debug_info = True
    return module


@dataclass(frozen=True)
class Model:
    context: int = _UNKNOWN_CONTEXT
    max_output: int | None = None
    listed_as: str | None = None  # litellm guesses for other names, and prices them at 0
    reasons: bool = False
    sees: bool = True
    hears: bool = True


@functools.cache
def describe_model(name: str) -> Model:
    names = [name]
    if name.startswith("openrouter/"):  # litellm lists most of these only under their maker
        bare = name.rpartition("/")[2]
        names += [bare, bare.replace(".", "-")]
    known = [(found, info) for found in names if (info := _info(found))]
    for found, info in known:
        if info["key"] in litellm().model_cost:
            return Model(
                context=info.get("max_input_tokens") or _UNKNOWN_CONTEXT,
                max_output=info.get("max_output_tokens"),
                listed_as=found,
                reasons=bool(info.get("supports_reasoning")),
                sees=bool(info.get("supports_vision")),
                hears=bool(info.get("supports_audio_input")),
            )
    guess = known[0][1] if known else {}
    return Model(context=guess.get("max_input_tokens") or _UNKNOWN_CONTEXT, hears=not guess)


def _info(name: str) -> dict[str, Any]:
    try:
        return dict(litellm().get_model_info(name))
    except Exception:  # its class differs between providers
        return {}


def price(
    model: str, input_tokens: int, output_tokens: int, cached_tokens: int = 0
) -> float | None:
    if listed_as := describe_model(model).listed_as:
        with contextlib.suppress(Exception):
            costs = litellm().cost_per_token(
                model=listed_as,
                prompt_tokens=input_tokens,
                completion_tokens=output_tokens,
                cache_read_input_tokens=cached_tokens,
            )
            return float(sum(costs))
    return None


def count_tokens(text: str) -> float:
    """An estimate from evenly spaced samples, so that it costs the same for any length."""
    step = max(_SAMPLE_SIZE, len(text) // _SAMPLES)
    sample = "".join(text[start : start + _SAMPLE_SIZE] for start in range(0, len(text), step))
    return float(litellm().token_counter(text=sample) * len(text) / len(sample)) if text else 0.0
