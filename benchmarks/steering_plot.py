"""The README's plot: step throughput over time, for each steering mode."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from hopsteer_sim.results import RunResult

_COLOURS = {
    "full": "#0072b2",
    "local": "#009e73",
    "rehash": "#d55e00",
    "hopper": "#cc79a7",
    "ecmp": "#555555",
}
_LABEL_GAP = 5


def _shares(result: RunResult, ideal: RunResult, times_s: np.ndarray) -> np.ndarray:
    """In percent. A run that ended early stays at its last step."""
    steps_ns = np.array(result.workloads[0].steps_ns)
    return np.interp(times_s, steps_ns.cumsum() / 1e9, 100 * ideal.step_ns / steps_ns)


def plot_steps(modes: dict[str, list[RunResult]], ideals: list[RunResult], path: Path) -> None:
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    axes = figure.subplots()
    end_s = max(result.cluster_ns for results in modes.values() for result in results) / 1e9
    times_s, label_at = np.linspace(0, end_s, 150), np.inf
    curves = {
        mode: np.array([_shares(*pair, times_s) for pair in zip(results, ideals, strict=True)])
        for mode, results in modes.items()
    }
    for mode, shares in sorted(curves.items(), key=lambda item: -item[1][:, -1].mean()):
        colour, label_at = _COLOURS[mode], min(shares[:, -1].mean(), label_at - _LABEL_GAP)
        axes.fill_between(times_s, *np.percentile(shares, [25, 75], axis=0), color=colour, alpha=0.15, lw=0)
        axes.plot(times_s, shares.mean(axis=0), color=colour, lw=2)
        axes.text(end_s * 1.01, label_at, mode, color=colour, va="center", weight="bold")
    axes.set(xlim=(0, end_s), ylim=(0, 105), xlabel="Simulated seconds", ylabel="Step throughput, % of ideal")
    axes.set_title(
        f"Flow simulation: 128 hosts, permutation, DCQCN. Mean and quartiles of {len(ideals)} seeds",
        loc="left",
        fontsize=10,
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    figure.savefig(path, dpi=110)
