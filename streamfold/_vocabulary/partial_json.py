"""The value of JSON text that has not ended."""

from __future__ import annotations

from typing import Any

from .errors import ConfigError


def require_jiter() -> Any:
    try:
        import jiter
    except ImportError:
        raise ConfigError("partial JSON needs jiter: pip install 'streamfold[partial]'") from None
    return jiter


def parse_partial_json(text: str) -> Any:
    """Raises `ValueError` if the text does not begin a value."""
    # A number at the end waits, since 12 may become 1200.
    data = text.rstrip("0123456789+-.").encode(errors="replace")
    return require_jiter().from_json(data, allow_inf_nan=False, partial_mode="trailing-strings")
