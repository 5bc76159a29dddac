"""The hosts, as data."""

from __future__ import annotations

import re
from importlib import import_module
from typing import Any

import attrs

from .._vocabulary.errors import ConfigError
from .._vocabulary.pickling import with_pickle_defaults
from .adapter import Adapter

FORMATS = ("openai-chat", "openai-responses", "anthropic", "gemini")


def _names(names: str | tuple[str, ...] | list[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


@with_pickle_defaults
@attrs.frozen(repr=False)
class Host:
    """A server and its habits. `format` is the name of a wire format, or an `Adapter` of your own."""

    name: str
    format: str | Adapter = "openai-chat"
    base_url: str | None = None
    #: Environment variables that may hold the key; the first one that is set wins.
    key_env: tuple[str, ...] = attrs.field(default=(), converter=_names, kw_only=True)
    base_url_env: str | None = attrs.field(default=None, kw_only=True)
    #: Whether the host's own `base_url` needs a key. By default it does if there is a `key_env`.
    key_optional: bool = attrs.field(default=False, kw_only=True)
    #: The name stands for any compatible server, so `key_env` is read only for the vendor's own URL.
    generic: bool = attrs.field(default=False, kw_only=True)
    #: Added to a base URL that has no path.
    base_path: str = attrs.field(default="", kw_only=True)
    #: Chat: the key of the output cap.
    cap_field: str = attrs.field(default="max_tokens", kw_only=True)
    #: Chat: whether to ask for usage with `stream_options`.
    include_usage: bool = attrs.field(default=True, kw_only=True)
    #: Chat: what the id of a call from another host must look like.
    call_id_pattern: str = attrs.field(default=r"[\w-]{1,40}", kw_only=True)
    #: Chat: a field that every assistant message with tools must carry, even if empty.
    required_reasoning_field: str | None = attrs.field(default=None, kw_only=True)
    #: Chat: it takes `reasoning: {...}`, `reasoning_details`, `cache_control` and PDFs by URL.
    openrouter_extensions: bool = attrs.field(default=False, kw_only=True)
    accepts_schema: bool = attrs.field(default=True, kw_only=True)
    accepts_pdf: bool = attrs.field(default=True, kw_only=True)
    #: Gemini: each chunk resends the whole text so far, as some gateways do.
    cumulative_text: bool = attrs.field(default=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or "/" in self.name:
            raise ConfigError(f"a host's name must be a word without a slash, not {self.name!r}")
        if not isinstance(self.format, Adapter) and self.format not in FORMATS:
            raise ConfigError(f"unknown format {self.format!r}: use {', '.join(FORMATS)} or an Adapter")

    @classmethod
    def named(cls, name: str, /, **changes: Any) -> Host:
        """A host from the built-in table, with any fields changed."""
        host = _BY_SPELLING.get(_spelling(name))
        if host is None:
            known = ", ".join(host.name for host in HOSTS)
            raise ConfigError(f"unknown host {name!r}: use one of {known}, or pass host=Host(...)")
        return attrs.evolve(host, **changes) if changes else host

    @property
    def adapter(self) -> Adapter:
        if isinstance(self.format, Adapter):
            return self.format
        # On demand, so that a program pays to import only the formats that it uses.
        adapter: Adapter = import_module(f"{__package__}.{self.format.replace('-', '_')}").ADAPTER
        return adapter

    @property
    def origin(self) -> str:
        # These two names reach the same API, so each takes back what the other issued.
        issuer = "openai" if self.name == "openai-responses" else self.name
        return f"{self.adapter.format}/{issuer}"

    def __repr__(self) -> str:
        return f"Host({self.name!r}, {self.format!r})"


def _chat(name: str, base_url: str | None, key_env: str, **habits: Any) -> Host:
    return Host(name, "openai-chat", base_url, key_env=key_env, **habits)


_OPENAI: dict[str, Any] = {
    "base_url": "https://api.openai.com/v1",
    "key_env": "OPENAI_API_KEY",
    "base_url_env": "OPENAI_BASE_URL",
}
_NEW_CAP = "max_completion_tokens"

HOSTS = (
    Host("openai", "openai-responses", **_OPENAI),
    Host("openai-responses", "openai-responses", **_OPENAI, generic=True),
    Host("openai-chat", "openai-chat", **_OPENAI, generic=True, cap_field=_NEW_CAP),
    Host(
        "anthropic",
        "anthropic",
        "https://api.anthropic.com",
        key_env=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        base_url_env="ANTHROPIC_BASE_URL",
    ),
    Host(
        "gemini",
        "gemini",
        "https://generativelanguage.googleapis.com",
        key_env=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        base_url_env="GOOGLE_GEMINI_BASE_URL",
    ),
    _chat(
        "deepseek",
        "https://api.deepseek.com",
        "DEEPSEEK_API_KEY",
        required_reasoning_field="reasoning_content",
        accepts_schema=False,
    ),
    _chat("groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY", include_usage=False),
    _chat(
        "mistral",
        "https://api.mistral.ai/v1",
        "MISTRAL_API_KEY",
        include_usage=False,
        call_id_pattern="[a-zA-Z0-9]{9}",
    ),
    _chat("xai", "https://api.x.ai/v1", "XAI_API_KEY"),
    _chat("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", openrouter_extensions=True),
    _chat("together", "https://api.together.xyz/v1", "TOGETHER_API_KEY"),
    _chat("fireworks", "https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY"),
    _chat("cerebras", "https://api.cerebras.ai/v1", "CEREBRAS_API_KEY", cap_field=_NEW_CAP),
    _chat(
        "azure",
        None,
        "AZURE_OPENAI_API_KEY",
        base_url_env="AZURE_OPENAI_ENDPOINT",
        base_path="/openai/v1",
        cap_field=_NEW_CAP,
        accepts_pdf=False,
    ),
    _chat("ollama", "http://localhost:11434/v1", "OLLAMA_API_KEY", key_optional=True),
    _chat("vllm", "http://localhost:8000/v1", "VLLM_API_KEY", key_optional=True),
    Host("llama.cpp", "openai-chat", "http://localhost:8080/v1"),
    _chat("lmstudio", "http://localhost:1234/v1", "LM_STUDIO_API_KEY", key_optional=True),
)


def _spelling(name: str) -> str:
    """So that "LM Studio", "lm-studio" and "lmstudio" are one host."""
    return re.sub("[^a-z0-9]", "", str(name).lower())


_BY_SPELLING = {_spelling(host.name): host for host in HOSTS}
_BY_SPELLING["azurev1"] = _BY_SPELLING["azure"]
