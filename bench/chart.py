"""A scenario's results as an SVG bar chart. Bars of the same unit share a scale."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from bench.report import Row

_LABELS, _BARS, _STEP = 400, 300, 26
_COLOURS = {None: "#1f5fbf", True: "#14733f", False: "#bb2530"}


def write(file: Path, rows: Sequence[Row]) -> None:
    shapes = ['<rect width="100%" height="100%" fill="white"/>']
    for number, row in enumerate(rows):
        largest = max(other.value for other in rows if other.unit == row.unit) or 1
        top, width = _STEP * number + 10, _BARS * max(row.value, 0) / largest
        shapes += [
            f'<text x="{_LABELS - 8}" y="{top + 13}" text-anchor="end">'
            f"{escape(row.measure)}</text>",
            f'<rect x="{_LABELS}" y="{top}" width="{width:.1f}" height="18" '
            f'fill="{_COLOURS[row.met]}"/>',
            f'<text x="{_LABELS + width + 6:.1f}" y="{top + 13}">{escape(row.shown)}</text>',
        ]
    size = f'width="{_LABELS + _BARS + 140}" height="{_STEP * len(rows) + 14}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    file.write_text("\n".join([opening, *shapes, "</svg>\n"]), encoding="utf-8")
