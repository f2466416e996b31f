"""Judges' credentials: which one to use, and keeping them out of commands and outputs."""

import json
import os
import re
from collections.abc import Iterable, Mapping

_PROVIDERS = (
    "AI_GATEWAY|ANTHROPIC|AZURE|CEREBRAS|CLAUDE|CODEX|COHERE|DASHSCOPE|DATABRICKS|DEEPINFRA|DEEPSEEK"
    "|FIREWORKS|GEMINI|GOOGLE|GROQ|HOSTED_VLLM|HUGGINGFACE|LITELLM|MISTRAL|MOONSHOT|NVIDIA|OLLAMA"
    "|OPENAI|OPENROUTER|OR|PERPLEXITY|PERPLEXITYAI|REPLICATE|SAMBANOVA|TOGETHER|TOGETHERAI|TYPESAFE"
    "|VERCEL|XAI|ZAI"
)
_KEY = rf"(?:{_PROVIDERS})(?:_\w+)?_(?:API_KEY|O?AUTH_TOKEN|OIDC_TOKEN|AD_TOKEN|AUTH_JSON)"
_ALWAYS = re.compile(rf"{_KEY}|AWS_BEARER_TOKEN_BEDROCK|VERTEXAI_CREDENTIALS")
# A task may need these for itself, so they count only when a judge runs on that cloud.
_CLOUDS = {
    "bedrock": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    "vertex": ("GOOGLE_APPLICATION_CREDENTIALS",),
    "azure": ("AZURE_CLIENT_SECRET",),
}
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|AUTH")
_SHORTEST_SECRET = 8  # "dummy" and "x" would garble the outputs, and guard nothing


def variables(judges: Iterable[str] = ()) -> set[str]:
    """The names of the credentials that are set, for a tree with these judges."""
    names = {name for name in os.environ if _ALWAYS.fullmatch(name)}
    for judge in judges:
        provider = judge.partition("/")[0].lower()
        names.add(f"{provider.upper()}_API_KEY")
        for cloud, own in _CLOUDS.items():
            if cloud in provider or f"CLAUDE_CODE_USE_{cloud.upper()}" in os.environ:
                names.update(own)
    return names & os.environ.keys()


def of_model(model: str) -> set[str]:
    """Those of the credentials that are set which this model's provider reads."""
    provider = model.partition("/")[0].upper().replace("BEDROCK", "AWS")
    names = variables([model])
    return {name for name in names if name.startswith(provider)} or names


def secrets(judges: Iterable[str], judge_env: Mapping[str, str]) -> list[str]:
    values = {os.environ[name] for name in variables(judges)}
    values |= {value for name, value in judge_env.items() if _SECRET_NAME.search(name.upper())}
    for value in [value for value in values if value.startswith("{")]:
        values.update(re.findall(r'"([\w.+/=-]{20,})"', value))  # the tokens inside an auth file
    values |= {json.dumps(value)[1:-1] for value in values}
    return sorted((value for value in values if len(value) >= _SHORTEST_SECRET), key=len)[::-1]


def redact(text: str, known: Iterable[str]) -> str:
    for secret in known:
        text = text.replace(secret, "[redacted]")
    return text


def subscription(variable: str, *api_keys: str) -> str | None:
    """The subscription's credential, if it is the one to use."""
    forced = os.environ.get("REWARDKIT_FORCE_SUBSCRIPTION") == "1"
    if forced or not any(map(os.environ.get, api_keys)):
        return os.environ.get(variable) or None
    return None
