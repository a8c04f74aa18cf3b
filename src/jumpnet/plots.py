"""The pictures of the report, as Matplotlib figures. None of them opens a window."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ._methods import figures
from ._methods.approximation import CertifiedNetwork

_NETWORK = "#1f5fa8"
_REFERENCE = "#d1641e"
# In inches.
_WIDTH = 7.5
_MOST_BARS = 20


def _open_frame(axis: Axes) -> None:
    axis.spines[["top", "right"]].set_visible(False)


def _figure() -> tuple[Figure, Axes]:
    figure = Figure((_WIDTH, 3.2), layout="constrained")
    axis = figure.subplots()
    _open_frame(axis)
    axis.grid(alpha=0.2)
    return figure, axis


def slices(solution: CertifiedNetwork) -> Figure:
    """The network along lines through the region, and its distance from Monte Carlo values with 95% intervals."""
    lines = figures.slices(solution)
    has_reference = lines[0].reference is not None
    # The first row of panels has the values, and the second, if there is one, the differences.
    heights = [2, 1] if has_reference else [2]
    figure = Figure((_WIDTH, 4.6 if has_reference else 3), layout="constrained")
    grid = figure.subplots(len(heights), len(lines), squeeze=False, sharex="col", height_ratios=heights)
    for line, panels in zip(lines, grid.T, strict=True):
        _draw_slice(line, list(panels))
    grid[0, 0].set_ylabel("u")
    grid[0, 0].legend(frameon=False)
    if has_reference:
        grid[1, 0].set_ylabel("network less\nMonte Carlo")
    return figure


def _draw_slice(line: figures.Slice, panels: list[Axes]) -> None:
    # Few points, or dates between most of them, leave little to join.
    marker = "." if len(line.places) < 10 or len(line.breaks) > len(line.places) / 3 else None
    places, values = np.insert([line.places, line.values], line.breaks, np.nan, axis=1)
    panels[0].plot(places, values, color=_NETWORK, label="network", marker=marker)
    if line.reference is not None:
        top, bottom = panels
        reference = line.reference
        places = line.places[line.checked]
        differences = line.values[line.checked] - reference.value
        top.errorbar(places, reference.value, reference.error, fmt="o", ms=3, color=_REFERENCE, label="Monte Carlo")
        bottom.errorbar(places, differences, reference.error, fmt="o", ms=3, color=_REFERENCE)
        bottom.axhline(0, color="grey", lw=0.8)
    panels[-1].set_xlabel(line.name)
    for panel in panels:
        _open_frame(panel)


def error_by_time(solution: CertifiedNetwork) -> Figure:
    """The root mean square error in bands of t, with two standard errors. For a semilinear source, the residual."""
    figure, axis = _figure()
    times, low, error, high = figures.error_by_time(solution)
    axis.errorbar(times, error, [error - low, high - error], fmt="o-", ms=4, color=_NETWORK, label="measured")
    bound = solution.certificate.absolute_bound
    if np.isfinite(bound):
        axis.axhline(bound, color=_REFERENCE, ls="--", label="bound on the average over all times")
    axis.set(xlabel="t", ylabel="residual" if solution.problem.is_semilinear else "absolute error", ylim=0)
    axis.legend(frameon=False)
    return figure


def sensitivities(solution: CertifiedNetwork) -> Figure:
    """How far u moves, in root mean square, when one input moves by its standard deviation in the region."""
    figure, axis = _figure()
    names, sizes = figures.sensitivities(solution)
    order = np.argsort(-sizes)[:_MOST_BARS]
    axis.bar([names[i] for i in order], sizes[order], color=_NETWORK)
    axis.tick_params("x", rotation=45 if len(order) > 8 else 0)
    selection = f"the {len(order)} largest of {len(names)}" if len(order) < len(names) else ""
    axis.set(ylabel="change in u", xlabel=selection)
    return figure


def history(solution: CertifiedNetwork) -> Figure:
    """The error that was measured after each round, against wall time."""
    figure, axis = _figure()
    seconds, error, forecast = np.array(solution.run["history"], float).reshape(-1, 3).T
    axis.plot(seconds, error, "o-", color=_NETWORK, label="error on validation points")
    axis.plot(seconds, forecast, "v:", color=_NETWORK, alpha=0.5, label="forecast of the bound")
    losses = solution.run["losses"]
    if losses:
        axis.plot(*np.transpose(losses), color="grey", lw=0.8, label="training misfit, with the labels' noise")
    certificate = solution.certificate
    if 0 < certificate.norm < np.inf:
        tolerance = certificate.tolerance.allows(certificate.norm) / certificate.norm
        axis.axhline(tolerance, color=_REFERENCE, ls="--", label="tolerance")
    axis.set(xlabel="seconds", ylabel="relative error", yscale="log", xlim=0)
    axis.legend(frameon=False, fontsize="small")
    return figure
