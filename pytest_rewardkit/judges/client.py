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
    listed: bool = False  # litellm guesses for other names, and prices them at 0
    reasons: bool = False
    sees: bool = True
    hears: bool = False


@functools.cache
def describe_model(name: str) -> Model:
    try:
        info = litellm().get_model_info(name)
    except Exception:  # its class differs between providers
        return Model()
    listed = info["key"] in litellm().model_cost
    return Model(
        context=info.get("max_input_tokens") or _UNKNOWN_CONTEXT,
        max_output=info.get("max_output_tokens"),
        listed=listed,
        reasons=listed and bool(info.get("supports_reasoning")),
        sees=not listed or bool(info.get("supports_vision")),
        hears=bool(info.get("supports_audio_input")),
    )


def price(
    model: str, input_tokens: int, output_tokens: int, cached_tokens: int = 0
) -> float | None:
    if describe_model(model).listed:
        with contextlib.suppress(Exception):
            costs = litellm().cost_per_token(
                model=model,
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
