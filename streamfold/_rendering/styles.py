"""The classes of rendered Markdown, as inline styles for a notebook. A web page has them in answer.css."""

from __future__ import annotations

import re

VERBATIM = "white-space:pre-wrap;overflow-wrap:anywhere"
# A translucent grey suits a light and a dark theme.
_SHADE = "background-color:rgba(128,128,128,0.12)"
# By JupyterLab's name for the colour. The value is for other front ends, light or dark.
_COLOURS = {
    "comment": "#7f8c8d",
    "keyword": "#2e9b4e",
    "builtin": "#2e9b4e",
    "def": "#3d85d8",
    "property": "#3d85d8",
    "meta": "#a866d9",
    "number": "#b9770e",
    "string": "#d9534f",
}
STYLES = {
    "sf-verbatim": VERBATIM,
    "sf-code": f"{_SHADE};{VERBATIM};padding:1px 4px;border-radius:3px",
    "sf-pre": f"{_SHADE};{VERBATIM};margin:0.5em 0;padding:0.6em 0.8em;border-radius:4px;line-height:1.4",
    "sf-plain": "background-color:transparent;padding:0",
    **{f"sf-{name}": f"color:var(--jp-mirror-editor-{name}-color,{rgb})" for name, rgb in _COLOURS.items()},
    # Notebook style sheets assume that a table holds numbers.
    "sf-table": "margin-left:0;font-size:inherit;table-layout:auto",
    **{f"sf-{side}": f"text-align:{side}" for side in ("start", "left", "center", "right")},
    "sf-formula": "display:block",
    "sf-math": "white-space:pre-wrap",
}
TO_TYPESET = ' class="tex2jax_process mathjax_process"'


def with_inline_styles(html: str) -> str:
    """It also hands each formula to the front end. Model text cannot match, since its quotes are escaped."""

    def attributes(found: re.Match[str]) -> str:
        names = found[1].split()
        return TO_TYPESET * ("sf-math" in names) + f' style="{";".join(STYLES[name] for name in names)}"'

    return re.sub(r' class="(sf-[^"]*)"', attributes, html)
