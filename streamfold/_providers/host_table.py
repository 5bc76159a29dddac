"""The built-in hosts as plain data. A row holds the arguments of `Host`; `rules` those of `HostRules`."""

from __future__ import annotations

from typing import Any

Row = dict[str, Any]

_CALLS_UNDER_A_SCHEMA: Row = {"schema_silences_tools": False}
_GPT_RULES: Row = {
    "developer_role": True,
    "marks": ("prompt_cache_breakpoint",),
    "minimum_cap": True,
    **_CALLS_UNDER_A_SCHEMA,
}
_CLAUDE_RULES: Row = {"prefill": "plain", **_CALLS_UNDER_A_SCHEMA}
_OPENAI: Row = {
    "base_url": "https://api.openai.com/v1",
    "key_env": "OPENAI_API_KEY",
    "base_url_env": "OPENAI_BASE_URL",
    "rules": {
        "header_env": (("OpenAI-Organization", "OPENAI_ORG_ID"), ("OpenAI-Project", "OPENAI_PROJECT_ID")),
        "custom_headers_env": "OPENAI_CUSTOM_HEADERS",
        **_GPT_RULES,
    },
}
_GEMINI: Row = {
    "base_url": "https://generativelanguage.googleapis.com",
    "key_env": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    "base_url_env": "GOOGLE_GEMINI_BASE_URL",
}
_AWS: Row = {"name": "aws", "region_env": ("AWS_REGION", "AWS_DEFAULT_REGION"), "service": "bedrock"}
_MANTLE: Row = {
    "base_url": "https://bedrock-mantle.{region}.api.aws",
    "key_env": "AWS_BEARER_TOKEN_BEDROCK",
    "cloud": {**_AWS, "service": "bedrock-mantle"},
}
_AZURE_OPENAI: Row = {
    "key_env": ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
    "base_url_env": "AZURE_OPENAI_ENDPOINT",
    "base_path": "/openai/v1",
}


def _local(port: int, key_env: str | tuple[()], prefill: str | None) -> Row:
    # These servers render the model's own chat template, and many templates raise on the first two.
    rules = {"later_system": False, "repeated_roles": False, "accepts_pdf": False, "prefill": prefill}
    url = f"http://localhost:{port}/v1"
    return {"base_url": url, "base_path": "/v1", "key_env": key_env, "key_optional": True, "rules": rules}


#: A row without a format speaks "openai-chat".
HOST_TABLE: dict[str, Row] = {
    "openai": {**_OPENAI, "format": "openai-responses", "rules": {**_OPENAI["rules"], "background": True}},
    "openai-responses": {**_OPENAI, "format": "openai-responses", "generic": True},
    "openai-chat": {
        **_OPENAI,
        "generic": True,
        "rules": {**_OPENAI["rules"], "cap_field": "max_completion_tokens"},
    },
    "anthropic": {
        "format": "anthropic",
        "base_url": "https://api.anthropic.com",
        "key_env": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "base_url_env": "ANTHROPIC_BASE_URL",
        "rules": {**_CLAUDE_RULES, "custom_headers_env": "ANTHROPIC_CUSTOM_HEADERS"},
    },
    "gemini": {**_GEMINI, "format": "gemini", "rules": {"prefill": "plain", **_CALLS_UNDER_A_SCHEMA}},
    "gemini-interactions": {**_GEMINI, "format": "gemini-interactions", "rules": _CALLS_UNDER_A_SCHEMA},
    "deepseek": {
        "base_url": "https://api.deepseek.com",
        "key_env": "DEEPSEEK_API_KEY",
        "rules": {
            "required_reasoning_field": "reasoning_content",
            "accepts_schema": False,
            "prefill": "prefix",
            "prefill_path": "/beta",
            "reasoning_fields": ("reasoning_content",),
            "reasoning_switch": "thinking",
        },
    },
    "groq": {
        "base_url": "https://api.groq.com/openai/v1",
        "key_env": "GROQ_API_KEY",
        "base_url_env": "GROQ_BASE_URL",
        "rules": {
            "include_usage": False,
            "accepts_pdf": False,
            "prefill": "plain",
            "env_base_path": "/openai/v1",
            "custom_headers_env": "GROQ_CUSTOM_HEADERS",
            "developer_role": True,
            "reasoning_fields": ("reasoning",),
            "streams_schema": False,
            "schema_with_tools": False,
            "logprobs_field": None,
        },
    },
    "mistral": {
        "base_url": "https://api.mistral.ai/v1",
        "key_env": "MISTRAL_API_KEY",
        "rules": {
            "include_usage": False,
            "call_id_pattern": "[a-zA-Z0-9]{9}",
            "prefill": "prefix",
            "prefill_echo": True,
            "message_names": False,
            "reasoning_fields": ("content",),
            "user_after_tool": False,
            "assistant_last": False,
            "later_system": False,
            "pdf_part": "document_url",
            "seed_field": "random_seed",
            "needs_cache_key": True,
        },
    },
    "xai": {"base_url": "https://api.x.ai/v1", "key_env": "XAI_API_KEY"},
    "openrouter": {
        "base_url": "https://openrouter.ai/api/v1",
        "key_env": "OPENROUTER_API_KEY",
        "rules": {"prefill": "plain", "openrouter_extensions": True},
    },
    "together": {
        "base_url": "https://api.together.xyz/v1",
        "key_env": "TOGETHER_API_KEY",
        "base_url_env": "TOGETHER_BASE_URL",
        "rules": {
            "accepts_pdf": False,
            "env_base_path": "/v1",
            "custom_headers_env": "TOGETHER_CUSTOM_HEADERS",
            "logprobs_field": "logprobs",
        },
    },
    "fireworks": {"base_url": "https://api.fireworks.ai/inference/v1", "key_env": "FIREWORKS_API_KEY"},
    "cerebras": {
        "base_url": "https://api.cerebras.ai/v1",
        "key_env": "CEREBRAS_API_KEY",
        "base_url_env": "CEREBRAS_BASE_URL",
        "rules": {
            "cap_field": "max_completion_tokens",
            "accepts_pdf": False,
            "env_base_path": "/v1",
            "custom_headers_env": "CEREBRAS_CUSTOM_HEADERS",
            "developer_role": True,
            "reasoning_fields": ("reasoning",),
        },
    },
    "azure": {
        **_AZURE_OPENAI,
        "rules": {"cap_field": "max_completion_tokens", "accepts_pdf": False, **_CALLS_UNDER_A_SCHEMA},
        "cloud": {"name": "azure", "keyless_gateways": True},
    },
    "azure-responses": {
        **_AZURE_OPENAI,
        "format": "openai-responses",
        "rules": {**_GPT_RULES, "background": True, "background_needs_store": True},
        "cloud": {"name": "azure"},
    },
    "azure-anthropic": {
        "format": "anthropic",
        "base_url": "https://{resource}.services.ai.azure.com",
        "key_env": "ANTHROPIC_FOUNDRY_API_KEY",
        "base_url_env": "ANTHROPIC_FOUNDRY_BASE_URL",
        "base_path": "/anthropic",
        "cloud": {"name": "azure", "resource_env": "ANTHROPIC_FOUNDRY_RESOURCE"},
        "rules": _CLAUDE_RULES,
    },
    "bedrock": {
        "format": "bedrock-converse",
        "base_url": "https://bedrock-runtime.{region}.amazonaws.com",
        "key_env": "AWS_BEARER_TOKEN_BEDROCK",
        "base_url_env": "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        "cloud": _AWS,
    },
    "bedrock-anthropic": {
        **_MANTLE,
        "format": "anthropic",
        "base_url_env": "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
        "base_path": "/anthropic",
        "rules": _CLAUDE_RULES,
    },
    "bedrock-openai": {
        **_MANTLE,
        "format": "openai-responses",
        "base_url_env": "AWS_BEDROCK_BASE_URL",
        "base_path": "/openai/v1",
        "rules": {"minimum_cap": True},
    },
    "vertex": {
        "format": "gemini",
        "key_env": "GOOGLE_API_KEY",
        "base_url_env": "GOOGLE_VERTEX_BASE_URL",
        "base_path": "/v1beta1",
        "rules": {"prefill": "plain", "mixed_tools_flag": False, **_CALLS_UNDER_A_SCHEMA},
        "cloud": {
            "name": "gcp",
            "region_env": ("GOOGLE_CLOUD_LOCATION",),
            "default_region": "global",
            "project_env": ("GOOGLE_CLOUD_PROJECT",),
            "service": "google",
        },
    },
    "vertex-anthropic": {
        "format": "anthropic",
        "base_url_env": "ANTHROPIC_VERTEX_BASE_URL",
        "base_path": "/v1",
        "cloud": {
            "name": "gcp",
            "region_env": ("CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION"),
            "project_env": ("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT"),
            "service": "anthropic",
        },
        "rules": _CLAUDE_RULES,
    },
    "ollama": _local(11434, "OLLAMA_API_KEY", prefill="plain"),
    "vllm": _local(8000, "VLLM_API_KEY", prefill="continue_final_message"),
    "llama.cpp": _local(8080, (), prefill="plain"),
    "lmstudio": _local(1234, "LM_STUDIO_API_KEY", prefill=None),
}

#: Other names that people use.
ALIASES = {"azure-v1": "azure", "bedrock-converse": "bedrock"}
