"""The README's chart of the burst table."""

from html import escape

LEFT, WIDTH, ROW = 200, 460, 20
COLOURS = {"streamfold": "#1f6fd0", "bare loop": "#8c959f"}
PEER_COLOUR = "#c9ced4"


def draw(title, rows):
    """An SVG with a group of bars a format. litellm is left out, since it would flatten the other bars."""
    heading, *formats = rows
    names = heading[1 : heading.index("litellm")]
    longest = max(cost for row in formats for cost in row[1 : len(names) + 1])
    shapes, y = [f'<text x="16" y="28" font-size="15" font-weight="600">{escape(title)}</text>'], 36
    for wire, *costs in formats:
        y += ROW + 6
        shapes.append(f'<text x="16" y="{y}" font-weight="600">{wire}</text>')
        for name, cost in zip(names, costs, strict=False):
            y, length = y + ROW, round(cost / longest * WIDTH)
            colour = COLOURS.get(name, PEER_COLOUR)
            shapes += [
                f'<text x="{LEFT - 8}" y="{y}" text-anchor="end">{name}</text>',
                f'<rect x="{LEFT}" y="{y - 12}" width="{length}" height="15" rx="2" fill="{colour}"/>',
                f'<text x="{LEFT + length + 6}" y="{y}">{cost:.0f}</text>',
            ]
    size = f'width="{LEFT + WIDTH + 50}" height="{y + ROW}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, f'<rect {size} rx="6" fill="#fff"/>', *shapes, "</svg>\n"])
