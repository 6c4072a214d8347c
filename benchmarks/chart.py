"""A bar chart as an SVG file that is small enough to read in a diff."""

from html import escape

WIDTH, LABELS, LONGEST, ROW, TOP = 640, 120, 450, 28, 40
STYLE = """<style>
text { font: 14px sans-serif; fill: #1f2328 } .title { font-weight: bold }
.page { fill: #fff } .peer { fill: #afb8c1 } .ours { fill: #0969da }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .page { fill: #0d1117 } .peer { fill: #57606a } .ours { fill: #4493f8 }
}
</style>"""


def bars(title: str, values: dict[str, float], ours: str) -> str:
    height = TOP + ROW * len(values) + 6
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" role="img">',
        f"<title>{escape(title)}</title>",
        STYLE,
        '<rect class="page" width="100%" height="100%"/>',
        f'<text class="title" x="{LABELS}" y="24">{escape(title)}</text>',
    ]
    for row, (name, value) in enumerate(sorted(values.items(), key=lambda pair: -pair[1])):
        y, length = TOP + ROW * row, max(1, round(LONGEST * value / max(values.values())))
        kind, figure = "ours" if name == ours else "peer", f"{value:,.{int(value < 100)}f}"
        lines += [
            f'<text x="{LABELS - 8}" y="{y + 15}" text-anchor="end">{escape(name)}</text>',
            f'<rect class="{kind}" x="{LABELS}" y="{y}" width="{length}" height="20"/>',
            f'<text x="{LABELS + length + 6}" y="{y + 15}">{figure}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])
