"""The classes of rendered Markdown, as inline styles for a notebook. A web page has them in answer.css."""

from __future__ import annotations

import re

VERBATIM = "white-space:pre-wrap;overflow-wrap:anywhere"
# A translucent grey suits a light and a dark theme.
_SHADE = "background-color:rgba(128,128,128,0.12)"
# Brackets stretch only in a font made for it, and a browser's default one may not be installed.
_FONTS = "'Latin Modern Math','STIX Two Math','Cambria Math','DejaVu Math TeX Gyre','Noto Sans Math',math"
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
    "sf-formula": "display:block;margin:0.5em 0;padding:2px 0;overflow-x:auto;overflow-y:hidden",
    "sf-math": f"font-family:{_FONTS}",
    **{f"sf-math-{side}": f"text-align:{side};text-align:-webkit-{side}" for side in ("left", "right")},
    **{f"sf-math-rule-{side}": f"border-{side}:1px solid" for side in ("right", "bottom")},
    "sf-math-box": "border:1px solid;padding:.2em",
    "sf-math-strike": "background:linear-gradient(to top left,#0000 47%,currentColor 50%,#0000 53%)",
    "sf-math-italic": "font-style:italic",
    "sf-math-bold": "font-weight:bold",
    "sf-math-mono": "font-family:monospace",
    "sf-math-sans": "font-family:sans-serif",
    "sf-math-name": "padding:0 0.15em",
}


def with_inline_styles(html: str) -> str:
    """Model text cannot match, since its quotes are escaped."""
    return re.sub(
        r' class="(sf-[^"]*)"',
        lambda found: f' style="{";".join(STYLES[name] for name in found[1].split())}"',
        html,
    )
