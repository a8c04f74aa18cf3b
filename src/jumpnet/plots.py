"""The pictures of the report, as Matplotlib figures. None of them opens a window."""

import numpy as np
from matplotlib.figure import Figure

from ._methods import figures
from ._methods.certified import CertifiedNetwork

_NETWORK, _REFERENCE = "#1f5fa8", "#d1641e"


def _figure(panels: int = 1) -> tuple[Figure, list]:
    figure = Figure((7.5, 3.2), layout="constrained")
    axes = list(figure.subplots(1, panels, squeeze=False)[0])
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
        axis.grid(alpha=0.2)
    return figure, axes


def slices(solution: CertifiedNetwork) -> Figure:
    """The network along lines through the region, and its distance from Monte Carlo values with 95% intervals."""
    lines = figures.slices(solution)
    has_reference = lines[0].reference is not None
    figure = Figure((7.5, 4.6 if has_reference else 3), layout="constrained")
    grid = figure.subplots(
        1 + has_reference, len(lines), squeeze=False, sharex="col", height_ratios=[2, 1][: 1 + has_reference]
    )
    for line, (top, *bottom) in zip(lines, grid.T, strict=True):
        top.plot(
            line.places, line.values, color=_NETWORK, label="network", marker="." if len(line.places) < 10 else None
        )
        if line.reference is not None:
            checked, value, error = line.checked, line.reference.value, line.reference.error
            top.errorbar(line.places[checked], value, error, fmt="o", ms=3, color=_REFERENCE, label="Monte Carlo")
            bottom[0].errorbar(
                line.places[checked], line.values[checked] - value, error, fmt="o", ms=3, color=_REFERENCE
            )
            bottom[0].axhline(0, color="grey", lw=0.8)
        [top, *bottom][-1].set_xlabel(line.name)
    for axis in grid.flat:
        axis.spines[["top", "right"]].set_visible(False)
    for axis, label in zip(grid[:, 0], ("u", "network less\nMonte Carlo"), strict=False):
        axis.set_ylabel(label)
    grid[0, 0].legend(frameon=False)
    return figure


def error_by_time(solution: CertifiedNetwork) -> Figure:
    """The root mean square error in bands of t, with two standard errors. For a semilinear source, the residual."""
    figure, [axis] = _figure()
    times, low, error, high = figures.error_by_time(solution)
    axis.errorbar(times, error, [error - low, high - error], fmt="o-", ms=4, color=_NETWORK, label="measured")
    if np.isfinite(bound := solution.certificate.absolute_bound):
        axis.axhline(bound, color=_REFERENCE, ls="--", label="bound on the average over all times")
    axis.set(xlabel="t", ylabel="residual" if solution.problem.is_semilinear else "absolute error", ylim=0)
    axis.legend(frameon=False)
    return figure


def sensitivities(solution: CertifiedNetwork) -> Figure:
    """How far u moves, in root mean square, when one input moves by its standard deviation in the region."""
    figure, [axis] = _figure()
    names, sizes = figures.sensitivities(solution)
    order = np.argsort(-sizes)[:20]
    axis.bar([names[i] for i in order], sizes[order], color=_NETWORK)
    axis.tick_params("x", rotation=45 if len(order) > 8 else 0)
    axis.set(
        ylabel="change in u", xlabel=f"the {len(order)} largest of {len(names)}" if len(order) < len(names) else ""
    )
    return figure


def history(solution: CertifiedNetwork) -> Figure:
    """The error that was read after each round, against wall time."""
    figure, [axis] = _figure()
    seconds, error, forecast = np.array(solution.run["history"], float).reshape(-1, 3).T
    axis.plot(seconds, error, "o-", color=_NETWORK, label="error on validation points")
    axis.plot(seconds, forecast, "v:", color=_NETWORK, alpha=0.5, label="forecast of the bound")
    if course := solution.run["losses"]:
        axis.plot(*np.transpose(course), color="grey", lw=0.8, label="training misfit, with the labels' noise")
    certificate = solution.certificate
    if 0 < certificate.norm < np.inf:
        axis.axhline(
            certificate.tolerance.allows(certificate.norm) / certificate.norm,
            color=_REFERENCE,
            ls="--",
            label="tolerance",
        )
    axis.set(xlabel="seconds", ylabel="relative error", yscale="log", xlim=0)
    axis.legend(frameon=False, fontsize="small")
    return figure
