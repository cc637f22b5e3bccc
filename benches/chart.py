"""Draws the README's chart."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure


def draw(seconds: dict[str, float], requests: dict[str, int], file: Path) -> None:
    # Text stays text, and the file changes only when the figures do.
    matplotlib.rcParams["svg.fonttype"] = "none"
    matplotlib.rcParams["svg.hashsalt"] = "dpp"
    names = sorted(seconds, key=seconds.__getitem__, reverse=True)
    figure = Figure(figsize=(8, 2.6), layout="constrained")
    axes = figure.subplots()
    colors = ["#1a7f37" if name == "dpp" else "#8c959f" for name in names]
    bars = axes.barh(names, [seconds[name] for name in names], color=colors)
    labels = [f"{seconds[name]:.2f} s, {requests[name]:,} requests" for name in names]
    axes.bar_label(bars, labels, padding=4)
    axes.set_xlim(0, max(seconds.values()) * 1.45)
    axes.set_xticks([])
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.set_title("q6 (derived from TPC-DS), scale 10, cold, 30 ms a request", loc="left")
    figure.savefig(file, metadata={"Date": None})
