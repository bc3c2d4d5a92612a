#!/usr/bin/env python3
"""Draws the README's bar chart from measured ratios.

python3 scripts/bench/chart.py docs/pictures/headline.json > docs/pictures/headline.svg
"""

import argparse
import json
import math
from pathlib import Path
from typing import Any
from xml.etree import ElementTree as ET

WIDTH, MARGIN, TOP, ROW, BAR = 780, 20, 72, 40, 20
PLOT_LEFT, PLOT_WIDTH = 300, 420
INK, FAINT, GRID, FASTER, LEVEL = "#1f2328", "#59636e", "#d8dee4", "#2f6fd0", "#8c959f"


def draw(results: dict[str, Any]) -> ET.Element:
    bars = results["bars"]
    bottom, most = TOP + ROW * len(bars), math.ceil(max(bar["ratio"] for bar in bars))
    size = {"width": str(WIDTH), "height": str(bottom + 32)}
    chart = ET.Element("svg", size, xmlns="http://www.w3.org/2000/svg", role="img")
    chart.set("viewBox", f"0 0 {size['width']} {size['height']}")
    chart.set("font-family", "system-ui, Helvetica, Arial, sans-serif")

    def add(tag: str, text: str | None = None, **attributes: object) -> None:
        named = {key.replace("_", "-"): str(value) for key, value in attributes.items()}
        ET.SubElement(chart, tag, named).text = text

    def place(ratio: float) -> int:
        return int(PLOT_LEFT + PLOT_WIDTH * ratio / most + 0.5)

    add("title", results["title"])
    add("rect", fill="white", rx=6, **size)  # so that it reads on a dark page too
    add("text", results["title"], x=MARGIN, y=30, fill=INK, font_size=17, font_weight=600)
    add("text", results["note"], x=MARGIN, y=50, fill=FAINT, font_size=12)
    for tick in range(most + 1):
        x, name = place(tick), "PyTorch" if tick == 1 else f"{tick}x"
        add("line", x1=x, x2=x, y1=TOP, y2=bottom, stroke=INK if tick == 1 else GRID)
        add("text", name, x=x, y=bottom + 17, fill=FAINT, font_size=12, text_anchor="middle")
    for i, bar in enumerate(bars):
        y, ratio = TOP + ROW * i + (ROW - BAR) // 2, bar["ratio"]
        add("text", bar["work"], x=MARGIN, y=y + 8, fill=INK, font_size=14)
        add("text", f"against {bar['peer']}", x=MARGIN, y=y + 23, fill=FAINT, font_size=11)
        colour = FASTER if ratio > 1 else LEVEL
        add("rect", x=PLOT_LEFT, y=y, width=place(ratio) - PLOT_LEFT, height=BAR, fill=colour)
        end = place(max(ratio, 1)) + 6
        add("text", f"{ratio:.2f}x", x=end, y=y + 15, fill=INK, font_size=13, font_weight=600)
    return chart


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    chart = draw(json.loads(parser.parse_args().results.read_text("utf-8-sig")))
    ET.indent(chart)
    print(ET.tostring(chart, encoding="us-ascii").decode())


if __name__ == "__main__":
    main()
