"""A docstring's summary and parameter notes, in Google's, NumPy's or Sphinx's style."""

from __future__ import annotations

import inspect
import re

_PARAMETER_SECTIONS = "Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments|Attributes"
_SECTIONS = f"{_PARAMETER_SECTIONS}|Returns?|Yields?|Raises"
_HEADING = re.compile(
    rf"^(?:({_SECTIONS})(?::[ \t]*$|[ \t]*\n-{{3,}}$)|(?=:(?:param|arg|returns?|raises?|r?type)\b))", re.M
)
_SPHINX = re.compile(r"^:(?:param|arg) (?:[^:\n]* )?(\w+):(.*(?:\n[ \t]+.*)*)", re.M)


def read_docstring(docstring: str | None) -> tuple[str, dict[str, str]]:
    """The text ahead of the first section, and a note for each parameter that has one."""
    text = inspect.cleandoc(docstring or "")
    summary, *sections = _HEADING.split(text)
    notes = dict(_SPHINX.findall(text))
    for heading, body in zip(sections[::2], sections[1::2], strict=True):
        if heading and re.fullmatch(_PARAMETER_SECTIONS, heading):
            numpy_style = f"{heading}:" not in text
            if indented := re.match(r"(?:\n+[ \t]+.*)+", body):  # whatever follows it is no parameter
                body = indented[0]
            entries = re.findall(r"^(\w+)(.*)((?:\n[ \t]+.*)*)", inspect.cleandoc(f"\n{body}"), re.M)
            for name, same_line, below in entries:
                notes[name] = below if numpy_style else re.sub(r"^\s*(\(.*?\))?\s*:", "", same_line) + below
    return summary.strip(), {name: " ".join(note.split()) for name, note in notes.items()}
