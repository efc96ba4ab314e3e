"""Draw results as the chart in docs/performance.md: python -m tools.benchmark.chart OUT.svg RESULTS.json..."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure


def draw(out: str, *files: str) -> None:
    groups = {Path(file).stem: json.loads(Path(file).read_text()) for file in files}
    bars = {
        title: {name: each["ratio"] for name, each in found.get("networks", found).items()}
        for title, found in groups.items()
    }
    figure = Figure(figsize=(7, 0.8 + 0.24 * sum(map(len, bars.values())) + 0.4 * len(bars)), layout="constrained")
    rows = figure.subplots(len(bars), sharex=True, squeeze=False, height_ratios=[len(each) for each in bars.values()])
    for (axes,), (title, ratios) in zip(rows, bars.items(), strict=True):
        colours = ["#2563eb" if ratio >= 1 else "#dc2626" for ratio in ratios.values()]
        drawn = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colours)
        axes.bar_label(drawn, [f"{ratio:.2f}x" for ratio in ratios.values()], padding=3, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_title(title, loc="left", fontsize=10)
        axes.set_xscale("log")
        axes.set_xlim(0.25, 30)
        axes.set_ylim(len(ratios) - 0.4, -0.6)
        axes.set_xticks([0.5, 1, 2, 4, 8, 16], ["0.5x", "1x", "2x", "4x", "8x", "16x"])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("The fastest peer's figure over graphdl's. Left of the line, graphdl loses.")
    figure.savefig(out, metadata={"Date": None} if out.endswith(".svg") else None)


if __name__ == "__main__":
    draw(*sys.argv[1:])
