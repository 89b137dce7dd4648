"""A waterfall of parts that follow one another, as SVG."""

from html import escape

_LABELS, _BARS, _MARGIN, _ROW = 210, 420, 60, 24


def write(file, seconds):
    scale, start, rows = _BARS / sum(seconds.values()), _LABELS, []
    for row, (name, length) in enumerate(seconds.items()):
        top, width = 8 + row * _ROW, max(length, 0) * scale
        rows += [
            f'<text x="{_LABELS - 8}" y="{top + 13}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{start:.0f}" y="{top}" width="{max(width, 1):.0f}" height="17" fill="#3572a5"/>',
            f'<text x="{start + width + 6:.0f}" y="{top + 13}">{length:.1f} s</text>',
        ]
        start += width
    size = f'width="{_LABELS + _BARS + _MARGIN}" height="{12 + len(seconds) * _ROW}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    file.parent.mkdir(exist_ok=True)
    file.write_text("\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *rows, "</svg>", ""]))
