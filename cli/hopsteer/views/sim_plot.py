"""A comparison as a picture: step time through the run, and where it settles."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hopsteer_runtime.errors import BadInputError, MissingExtraError
from hopsteer_runtime.output_file import open_output
from hopsteer_sim.comparison import ModeResult

# Okabe and Ito's colours, which stay apart for colour-blind readers, and a dash for each besides.
_LOOKS = {
    "ecmp": ("#D55E00", "-"),
    "rehash": ("#E69F00", "-."),
    "hopper": ("#999999", "-."),
    "local": ("#0072B2", "-"),
    "full": ("#56B4E9", "--"),
    "spray": ("#CC79A7", ":"),
    "ideal": ("#009E73", "--"),
}
_POINTS = 400


def check_can_draw(path: Path) -> None:
    """So that a long comparison does not end in a refusal."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise BadInputError(f"--plot: {path} must end in .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise BadInputError(f"--plot: there is no folder {path.parent}")
    if importlib.util.find_spec("matplotlib") is None:
        raise MissingExtraError("--plot", "plot")


def _draw_course(axes: Any, row: ModeResult) -> None:
    courses = [np.array(run.leading[0].steps_ns) for run in row.runs if run.leading[0].steps_ns]
    if not courses:
        return
    times_ns = np.linspace(0, min(steps.sum() for steps in courses), _POINTS, endpoint=False)
    steps_ms = (
        np.array([steps[np.searchsorted(steps.cumsum(), times_ns, "right")] for steps in courses]) / 1e6
    )
    colour, dash = _LOOKS[row.steering]
    axes.plot(times_ns / 1e9, steps_ms.mean(axis=0), dash, color=colour, label=row.steering)
    axes.fill_between(
        times_ns / 1e9, steps_ms.min(axis=0), steps_ms.max(axis=0), color=colour, alpha=0.15, lw=0
    )


def draw(path: Path, name: str, rows: Sequence[ModeResult]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.2), layout="constrained")
    course, settled = figure.subplots(1, 2, width_ratios=(2, 1))
    for place, row in enumerate(rows):
        _draw_course(course, row)
        if spread := row.figures["step_us"]:
            reach = np.array([[spread.mean - spread.least], [spread.most - spread.mean]]).clip(0) / 1000
            settled.bar(place, spread.mean / 1000, yerr=reach, color=_LOOKS[row.steering][0], capsize=4)
    course.set(xlabel="Cluster time, s", ylabel="Step time, ms", title="The first job: mean and range")
    course.set_ylim(bottom=0)
    if course.lines:
        course.legend(frameon=False, ncols=len(rows), loc="lower center")
    settled.set(ylabel="Step time, ms", title="All jobs, settled")
    settled.set_xticks(range(len(rows)), [row.steering for row in rows])
    for axes in (course, settled):
        axes.spines[["top", "right"]].set_visible(False)
    runs = rows[0].runs
    figure.suptitle(f"{name}: {runs[0].engine} simulation, {len(runs)} seeds", parse_math=False)
    with open_output(path) as stream:
        figure.savefig(stream, format=path.suffix.lower()[1:], dpi=130)
