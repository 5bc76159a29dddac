"""Schemas in OpenAI's two formats, in the dialect of the model's maker."""

from __future__ import annotations

from ..._schema.strict import openai_function, openai_schema_format
from ..._vocabulary.jsontext import Json
from ..._vocabulary.prompt import Prompt, Tool
from ..adapter import Endpoint
from .claude import parameters_of, schema_for
from .makers import maker_of


def function_for(endpoint: Endpoint, tool: Tool) -> Json:
    if tool.strict and maker_of(endpoint).dialect == "claude":
        return {"name": tool.name, "description": tool.description, "parameters": parameters_of(tool)}
    return openai_function(tool)


def schema_format_for(endpoint: Endpoint, prompt: Prompt) -> Json | None:
    """The `name`, `schema` and `strict` of the answer's schema."""
    own = schema_for(prompt) if maker_of(endpoint).dialect == "claude" else None
    if prompt.schema is None:
        return None
    return openai_schema_format(prompt.schema) | ({} if own is None else {"schema": own, "strict": True})
