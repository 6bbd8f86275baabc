"""Generates docs/benchmarks.svg from the lifecycle table in docs/benchmarks.md."""

import math
import re

from benchmarks.harness import ROOT

BENCHMARKS_PAGE, CHART_FILE = ROOT / "docs/benchmarks.md", ROOT / "docs/benchmarks.svg"
STEPS = ("First up", "No change", "Preview")
COLOR_BY_SIZE = {"2": "#d55e00", "20": "#009e73", "200": "#0072b2"}
RATIO_TICKS = (0.1, 0.5, 1, 2, 10, 100)
LEFT_MARGIN, TOP_MARGIN, PANEL_WIDTH, PANEL_GAP, LINE_HEIGHT = 170, 60, 220, 20, 20  # pixels


def _render_text(x: float, y: float, label: object, anchor: str = "middle", color: str = "#222") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{color}">{label}</text>'


def _compute_x(panel_index: int, ratio: float) -> float:
    min_ratio, max_ratio = 0.05, 200
    return (
        LEFT_MARGIN
        + panel_index * (PANEL_WIDTH + PANEL_GAP)
        + PANEL_WIDTH * math.log(max(ratio, min_ratio) / min_ratio, max_ratio / min_ratio)
    )


def draw_chart(page: str) -> str:
    """Return an SVG of the speedup ratios in the lifecycle table of the Markdown `page`."""
    table = page[page.index("| Component | Size |") :].partition("\n\n")[0]
    header, _, *body = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
    rows = [dict(zip(header, cells, strict=True)) for cells in body]
    series = list(dict.fromkeys((row["Component"], row["ms"]) for row in rows))
    width = LEFT_MARGIN + len(STEPS) * (PANEL_WIDTH + PANEL_GAP)
    bottom = TOP_MARGIN + LINE_HEIGHT * len(series)
    elements = [_render_text(10, 20, "Speedup over the peer, by size", "start")]
    elements += (
        _render_text(240 + 45 * index, 20, f"● {size}", "start", color)
        for index, (size, color) in enumerate(COLOR_BY_SIZE.items())
    )
    for index, (component, latency) in enumerate(series):
        elements.append(
            _render_text(
                LEFT_MARGIN - 10, TOP_MARGIN + LINE_HEIGHT * index + 14, f"{component}, {latency} ms", "end"
            )
        )
    for panel_index, step in enumerate(STEPS):
        elements.append(_render_text(_compute_x(panel_index, 2), TOP_MARGIN - 10, step))
        for tick in RATIO_TICKS:
            stroke = "#222" if tick == 1 else "#ddd"
            elements.append(
                f'<path d="M{_compute_x(panel_index, tick):.0f} {TOP_MARGIN}V{bottom}" stroke="{stroke}"/>'
            )
            elements.append(_render_text(_compute_x(panel_index, tick), bottom + 16, tick))
        for row in rows:
            x = _compute_x(panel_index, float(re.split("[(x]", row[step])[1]))
            y = TOP_MARGIN + LINE_HEIGHT * series.index((row["Component"], row["ms"])) + 10
            elements.append(f'<circle cx="{x:.0f}" cy="{y}" r="4" fill="{COLOR_BY_SIZE[row["Size"]]}"/>')
    dimensions = f'width="{width}" height="{bottom + 26}"'
    svg_tag = f'<svg xmlns="http://www.w3.org/2000/svg" {dimensions} font-family="sans-serif" font-size="12">'
    return "\n".join([svg_tag, f'<rect {dimensions} fill="#fff"/>', *elements, "</svg>\n"])


if __name__ == "__main__":
    CHART_FILE.write_text(draw_chart(BENCHMARKS_PAGE.read_text()))
