"""One self-contained HTML page about a solution."""

import base64
import io
import math
from collections.abc import Iterator
from html import escape
from pathlib import Path

from matplotlib.figure import Figure

from .. import plots
from .._certify.certificate import Certificate
from .._methods.approximation import CertifiedNetwork
from .._problem.equation import ProblemFile
from . import bundled
from .disk import check_suffix, check_writable, replacing

_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title><style>
body {{ font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 52rem; margin: 2rem auto;
  padding: 0 1rem }}
h1 {{ font-size: 1.5rem; overflow-wrap: anywhere }} h2 {{ margin-top: 2.2rem; font-size: 1.15rem }}
img {{ width: 100% }}
pre {{ background: #f4f6f8; padding: 1rem; white-space: pre-wrap; overflow-wrap: anywhere; font-size: .85rem }}
th {{ text-align: left; padding-right: 1.5rem; font-weight: 500; color: #566;
  vertical-align: top; white-space: nowrap }}
.met, .missed {{ padding: .7rem 1rem; border-left: 4px solid #2a8548; background: #eef8f1 }}
.missed {{ border-color: #c0392b; background: #fdf0ee }} .equation {{ font-family: serif; text-align: center }}
</style></head><body><h1>{title}</h1>
{body}
</body></html>
"""
_EQUATION = """<p class="equation">u<sub>t</sub> + μ · ∇u + ½ tr(σCσ<sup>T</sup> ∇<sup>2</sup>u) − r u + b
+ Σ λ E[u(t, x + c) − u − c · ∇u] = 0, &ensp; u(T, x) = g(x)</p>"""  # noqa: RUF001
_EVENTS = """<p>This holds between events, which may pay, change x or the memory, or end the contract.
u at a date includes that date's events, so u may jump in t there.</p>"""
_CAVEATS = (
    "The bound is on an average. A single point can be worse, most often near the horizon or at the region's edge.",
    "It is statistical, not a proof, and says nothing outside the region.",
)
_LONGEST_TITLE = 200


def write_report(solution: CertifiedNetwork, path: str | Path) -> None:
    check_suffix(path, "a report", ".html", ".htm")
    check_writable(path)
    parts = [
        _verdict(solution.certificate) + _caveats(solution.certificate),
        _facts(solution),
        "<h2>The equation</h2>",
        _EQUATION,
        _EVENTS if _has_events(solution) else "",
        _coefficients(solution.problem_file),
        *_pictures(solution),
    ]
    page = _PAGE.format(title=escape(_title(solution.problem_file)), body="\n".join(parts))
    with replacing(path) as file:
        file.write(page.encode())


def _has_events(solution: CertifiedNetwork) -> bool:
    """The run's record of the equation tells, even where the problem is not at hand."""
    return "events" in solution.run.get("equation", {})


def _title(file: ProblemFile | None) -> str:
    if file is None or not file.text.startswith("#"):
        return "A jumpnet solution"
    return bundled.title(file.text)[:_LONGEST_TITLE]


def _verdict(certificate: Certificate) -> str:
    outcome = "met" if certificate.met else "not met"
    headline = f"The tolerance, {escape(str(certificate.tolerance))}, was {outcome}."
    if math.isfinite(certificate.relative_bound):
        detail = (
            f"With {certificate.confidence:.0%} confidence, the network's root mean square error over the region is at "
            f"most {certificate.absolute_bound:.2g}, which is {100 * certificate.relative_bound:.2g}% of the "
            f"typical size of u. The best estimate is {100 * certificate.relative_error:.2g}%."
        )
    else:
        detail = "The relative error could not be bounded."
    style = "met" if certificate.met else "missed"
    return f'<p class="{style}"><b>{headline}</b> {detail}</p>'


def _caveats(certificate: Certificate) -> str:
    notes = [f"{escape(note[:1].upper() + note[1:])}." for note in certificate.notes]
    items = "".join(f"<li>{sentence}</li>" for sentence in [*_CAVEATS, *notes])
    return f"<ul>{items}</ul>"


def _facts(solution: CertifiedNetwork) -> str:
    certificate = solution.certificate
    run = solution.run
    facts = {
        "Region": solution.domain.describe(),
        "Memory": solution.domain.describe_memory(),
        "Dates": solution.domain.describe_dates(),
        "Network": f"{solution.size:,} weights: {solution.network.describe()}",
        "Run": f"method {run['method']}, seed {run['seed']}, {run['seconds']:.1f} s",
        "Evidence": f"{certificate.points:,} fresh points, with {certificate.paths:,} paths each on average",
    }
    if certificate.gradient_error is not None:
        facts["Gradient"] = f"relative error about {certificate.gradient_error:.1e} over short steps; not a bound"
    rows = "".join(f"<tr><th>{name}</th><td>{escape(text)}</td></tr>" for name, text in facts.items() if text)
    return f"<table>{rows}</table>"


def _coefficients(file: ProblemFile | None) -> str:
    if file is None:
        return "<p>Its coefficients were given as Python functions.</p>"
    settings = "".join(f"\n# set: {name} = {value}" for name, value in file.overrides.items())
    return f"<pre>{escape(file.text.strip() + settings)}</pre>"


def _pictures(solution: CertifiedNetwork) -> Iterator[str]:
    caption = "Lines through one typical point of the region. Bars, where Monte Carlo applies, are 95% intervals."
    if len(solution.domain.dates):
        caption += " The line in t is broken at each date, and holds the memory fixed."
    yield _picture("Slices", caption, plots.slices(solution))
    if solution.has_problem:
        caption = "Measured afresh, with two standard errors."
        yield _picture("Error by time", caption, plots.error_by_time(solution))
    caption = "How far u moves when one input moves by its standard deviation in the region."
    yield _picture("Sensitivities", caption, plots.sensitivities(solution))
    caption = "Each round ends with a measurement of the error."
    yield _picture("The course of the run", caption, plots.history(solution))


def _picture(title: str, caption: str, figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    source = base64.b64encode(image.getvalue()).decode()
    return f'<h2>{title}</h2><p>{caption}</p><img alt="{title}" src="data:image/svg+xml;base64,{source}">'
