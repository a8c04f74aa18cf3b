"""The equation as immutable data, checked before anything is compiled."""

import numbers
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._core import limits
from .._core.arrays import Bool, Float, jax
from .._core.errors import InputError, about, suggestion
from .._core.programs import Program
from .._core.tracing import trace
from .coefficient_checks import check_diffusion, check_intensity, check_noise_correlation, check_scalar, check_vector
from .contract import Event, Memory
from .correlation import without_rounding_fault
from .event_checks import check_keys, check_part, per_time_rows
from .given_functions import Coefficient, keyword_function
from .given_numbers import Shape, as_finite, as_range, check_shape
from .identifiers import RESERVED, check_names, coordinate_names
from .laws.law import PROBLEM_DIMENSION, Law
from .memory_input import memory_inputs
from .region import Domain, Region
from .schedule import Schedule

_KINDS = ("additive", "geometric")
# Values that depend on the parameters are checked at up to this many corners of their box, and this many points inside.
_MOST_CORNERS = 32
_INNER_POINTS = 12


@dataclass(frozen=True, eq=False)
class Jump:
    """One jump term: at rate `intensity(t, x)`, the state moves by `size(t, x, z)` for a mark z, by default z.

    `clock="shared"` moves all coordinates together. With `clock="own"`, coordinate i has its own clock and moves
    alone, by entry i of the size of a fresh mark. `compensated=False` drops the c . grad u term.
    """

    intensity: Coefficient
    marks: Law
    _: KW_ONLY
    size: Coefficient | None = None
    clock: str | None = None
    compensated: bool = True


@dataclass(frozen=True)
class ProblemFile:
    """The file that a problem came from, with the tables that it names and the values that were overridden."""

    text: str
    tables: dict[str, np.ndarray]
    overrides: dict[str, str]


@dataclass(frozen=True, eq=False, repr=False)
class Problem:
    """u_t + mu . grad u + tr(sigma C sigma' Hess u) / 2 - r u + b + jump terms = 0, with u(horizon, x) = g(x).

    Each coefficient is a number, an array or a JAX function of one point: `terminal(x)`, `drift(t, x)`,
    `diffusion(t, x)`, `discount(t, x)`, and `source(t, x)` or `source(t, x, u)`. A function receives the
    `parameters` that it names, as in `lambda x, strike: ...`; so may the values of a law and the correlation.
    `events` pay, change the state or end the contract, and functions receive the `memory` that they name too.
    With `kind="geometric"`, drift, diffusion and jump sizes are rates per unit of x.
    """

    dimension: int
    horizon: float
    terminal: Coefficient
    _: KW_ONLY
    kind: str | Sequence[str] = "additive"
    drift: Coefficient = 0.0
    diffusion: Coefficient | None = None
    correlation: Coefficient | None = None
    floor: Mapping[str, float] = field(default_factory=dict)
    jumps: Sequence[Jump] = ()
    source: Coefficient = 0.0
    discount: Coefficient = 0.0
    region: Region | None = None
    parameters: Mapping[str, ArrayLike] = field(default_factory=dict)
    names: Sequence[str] | None = None
    memory: Mapping[str, Memory] = field(default_factory=dict)
    events: Sequence[Event] = ()
    # Set by the file's reader alone, so that a changed copy of the problem does not claim to be that file.
    file: ProblemFile | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        check_dimension(self.dimension)
        if not isinstance(self.horizon, numbers.Real) or not 0 < self.horizon < np.inf:
            raise InputError(f"horizon: must be a positive number, not {self.horizon}")
        if not isinstance(self.jumps, Sequence) or not all(isinstance(jump, Jump) for jump in self.jumps):
            raise InputError("process.jumps: must be a list of Jump")
        if len(self.jumps) > limits.JUMP_TERMS:
            raise InputError(f"process.jumps: there may be {limits.JUMP_TERMS} terms, not {len(self.jumps)}")
        if self.geometric.any() and self.diffusion is None:
            raise InputError("process.diffusion: is required for geometric coordinates")
        if not isinstance(self.events, Sequence) or not all(isinstance(event, Event) for event in self.events):
            raise InputError("events: must be a list of Event")
        if not isinstance(self.memory, Mapping):
            raise InputError('memory: must be a dict, such as {"knocked": Memory(0, values=[0, 1])}')
        if len(self.events) > limits.EVENTS:
            raise InputError(f"events: there may be {limits.EVENTS}, not {len(self.events)}")
        self._mend_correlations()
        # Computing these checks what goes into them.
        _ = self.domain
        _ = self.floors
        self._check_coefficients()
        for index in range(len(self.jumps)):
            with about(f"process.jumps[{index}]"):
                self._check_jump(index)
        for index, event in enumerate(self.events):
            with about(f"events[{index}]"):
                self._check_event(event)

    def _mend_correlations(self) -> None:
        def mended(law: Law, key: str) -> Law:
            correlation = getattr(law, "correlation", None)
            if correlation is None:
                return law
            return law.with_values(correlation=without_rounding_fault(correlation, f"{key}.correlation"))

        object.__setattr__(self, "correlation", without_rounding_fault(self.correlation, "process.correlation"))
        jumps = (
            replace(jump, marks=mended(jump.marks, f"process.jumps[{i}].marks")) for i, jump in enumerate(self.jumps)
        )
        object.__setattr__(self, "jumps", list(jumps))
        if isinstance(self.region, Region):
            object.__setattr__(self, "region", replace(self.region, law=mended(self.region.law, "region")))

    def _check_coefficients(self) -> None:
        with about("equation.terminal"):
            check_scalar(self, self.terminal, "x")
        with about("equation.source"):
            check_scalar(self, self.source, "txu")
        with about("equation.discount"):
            check_scalar(self, self.discount, "tx")
        with about("process.drift"):
            check_vector(self, self.drift, "tx")
        with about("process.diffusion"):
            noises = check_diffusion(self, 1.0 if self.diffusion is None else self.diffusion)
        if self.correlation is not None:
            with about("process.correlation"):
                check_noise_correlation(self, self.correlation, noises)

    def _check_jump(self, index: int) -> None:
        jump = self.jumps[index]
        # With one coordinate, the two clocks are the same.
        clocks = ("shared", "own", None) if self.dimension == 1 else ("shared", "own")
        if jump.clock not in clocks:
            raise InputError('clock: must be "shared" (all coordinates jump together) or "own" (each jumps alone)')
        with about("intensity"):
            check_intensity(self, jump.intensity, jump.clock)
        with about("marks"):
            if not isinstance(jump.marks, Law):
                raise InputError("must be a law, such as Normal(-0.1, 0.15, dimension=1)")
            if jump.clock == "own" and "correlation" in jump.marks.fields():
                raise InputError("correlation: on own clocks each coordinate jumps alone, so marks take none")
            for values in self.scalar_samples:
                _evaluated(self.marks(index, **values), as_finite).check()
        with about("size"):
            check_vector(self, self.size(index), "txz", self.mark_shape(index))

    def _check_event(self, event: Event) -> None:
        domain = self.domain
        check_keys(event, domain.names, domain.memory, taken={*domain.names, *domain.scalars})
        for key, value in event.parts.items():
            with about(key):
                if key == "intensity":
                    check_intensity(self, value, "shared")
                else:
                    check_part(key, self.event_program(event, value), self.dimension)

    def __getstate__(self) -> bytes:
        # Coefficients are often lambdas or closures, which `pickle` itself cannot take.
        import cloudpickle

        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))

    def __repr__(self) -> str:
        parameters = f", parameters={list(self.parameters)}" if self.parameters else ""
        events = f", events={len(self.events)}" if self.events else ""
        sizes = f"dimension={self.dimension}, horizon={self.horizon:g}, jumps={len(self.jumps)}"
        return f"Problem({sizes}{events}{parameters})"

    @cached_property
    def geometric(self) -> Bool[np.ndarray, " d"]:
        kinds = [self.kind] * self.dimension if isinstance(self.kind, str) else list(self.kind)
        if len(kinds) != self.dimension:
            raise InputError(f"process.kind: must be one kind or {self.dimension} of them, not {len(kinds)}")
        unknown = set(kinds) - set(_KINDS)
        if unknown:
            kind = next(iter(unknown))
            raise InputError(f"process.kind: unknown kind '{kind}'{suggestion(str(kind), _KINDS)}")
        return np.array(kinds) == "geometric"

    @cached_property
    def floors(self) -> Float[np.ndarray, " d"]:
        """Each coordinate's floor, or -inf."""
        names = self.domain.names
        floors = np.full(self.dimension, -np.inf)
        for name, value in self.floor.items():
            if name not in names:
                raise InputError(f"process.floor: unknown coordinate '{name}'{suggestion(str(name), names)}")
            with about(f"process.floor.{name}"):
                floor = as_finite(value)
                check_shape(floor.shape, [()], "a number")
            floors[names.index(name)] = floor
        return floors

    @cached_property
    def domain(self) -> Domain:
        names = coordinate_names(self.dimension, self.names)
        if len(self.parameters) > limits.PARAMETERS:
            raise InputError(f"parameters: there may be {limits.PARAMETERS}, not {len(self.parameters)}")
        check_names("parameters", list(self.parameters), set(names))
        parameters = {name: as_range(f"parameters.{name}", ends) for name, ends in self.parameters.items()}
        check_names("memory", list(self.memory), {*names, *parameters})
        memory = memory_inputs(self.memory, self.events, self.schedule)
        dates = self.schedule.dates[:-1]
        return Domain(names, float(self.horizon), parameters, self._region_law(), self._region_times(), memory, dates)

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule.of(self.events, float(self.horizon))

    def _region_law(self) -> Law | None:
        if self.region is None:
            return None
        if not isinstance(self.region, Region) or not isinstance(self.region.law, Law):
            raise InputError("region: must be a Region of a law, such as Region(Uniform(70, 130))")
        with about("region"):
            if self.region.law.dimension not in (None, self.dimension):
                raise InputError(f"dimension: must be the problem's, {self.dimension}")
            law = _evaluated(self.region.law, as_finite).resolved(self.dimension)
            law.check()
        return law

    def _region_times(self) -> tuple[float, float]:
        if self.region is None or self.region.times is None:
            return 0.0, float(self.horizon)
        first, last = as_range("region.times", self.region.times)
        if first < 0 or last > self.horizon:
            raise InputError(f"region.times: must lie within [0, {self.horizon:g}], not {[first, last]}")
        return first, last

    @cached_property
    def is_semilinear(self) -> bool:
        return "u" in self.program(self.function(self.source, "t", "x", "u")).uses

    @cached_property
    def scalar_samples(self) -> list[dict[str, np.float64]]:
        """Corners of the scalars' box and points inside it: where values that depend on them are checked."""
        domain = self.domain
        if not domain.scalars:
            return [{}]
        values = np.unique(domain.scalars_at(_unit_cube_samples(len(domain.scalars))), axis=0)
        return [dict(zip(domain.scalars, row, strict=True)) for row in values]

    def function(self, value: Coefficient, *positional: str) -> Callable[..., Any]:
        """A coefficient as a function of keywords, which picks its own from t, x, z, u and the scalars.

        Its result is a NumPy array or, if that depends on a traced argument, a JAX array.
        """
        return keyword_function(value, positional, self.domain.scalars)

    def program(self, function: Callable[..., object], dtype: DTypeLike = np.float64, z: Shape = ()) -> Program:
        """Trace a function of keywords at one point, with marks of the shape `z`."""
        return trace(function, self._shapes(z), dtype)

    def _shapes(self, z: Shape) -> dict[str, Shape]:
        return {"t": (), "x": (self.dimension,), "z": z, "u": (), **dict.fromkeys(self.domain.scalars, ())}

    def per_time(self, event: Event) -> dict[str, np.ndarray]:
        """An event's values for each time, with the times on the first axis."""
        return {name: per_time_rows(given, np.size(as_finite(event.times))) for name, given in event.per_time.items()}

    def event_function(self, event: Event, value: Coefficient) -> Callable[..., Any]:
        """As `function`, for a part of an event, which may take its values for each time too."""
        return keyword_function(value, "tx", [*self.domain.scalars, *event.per_time])

    def event_program(self, event: Event, value: Coefficient, dtype: DTypeLike = np.float64) -> Program:
        shapes = {name: rows.shape[1:] for name, rows in self.per_time(event).items()}
        return trace(self.event_function(event, value), self._shapes(()) | shapes, dtype)

    def marks(self, index: int, /, **values: object) -> Law:
        """The resolved law of a jump term's marks, at the given parameters."""
        jump = self.jumps[index]
        d = self.dimension
        law = _evaluated(jump.marks, lambda value: self.function(value)(**values))
        length = law.length()
        if length is None and d > 1 and jump.clock == "shared":
            raise InputError(f"say whether a mark is one number (dimension = 1) or a vector (dimension = {d})")
        if length is None or length == PROBLEM_DIMENSION:
            return law.resolved(d)
        if not 1 <= length <= limits.DIMENSION:
            raise InputError(f"dimension: must be from 1 to {limits.DIMENSION:,}, not {length}")
        return law.resolved(length)

    def size(self, index: int) -> Coefficient:
        """A jump term's size, which by default is its mark."""
        size = self.jumps[index].size
        return (lambda t, x, z: z) if size is None else size

    def mark_shape(self, index: int) -> Shape:
        """The shape of z as the size sees it. With one coordinate, z is like x unless its law states a dimension."""
        length = self.marks(index, **self.scalar_samples[0]).components
        is_like_x = self.dimension == 1 and self.jumps[index].marks.dimension is None
        return (length,) if length > 1 or is_like_x else ()

    def values(self, program: Program) -> list[np.ndarray]:
        """A coefficient's values at `scalar_samples`, or none if it depends on more than the parameters."""
        if program.uses & RESERVED:
            return []
        samples = self.scalar_samples if program.uses else self.scalar_samples[:1]
        with jax.enable_x64(True):
            return [np.asarray(program(**sample)) for sample in samples]


def check_dimension(dimension: object) -> None:
    if not isinstance(dimension, numbers.Integral) or not 1 <= int(dimension) <= limits.DIMENSION:
        raise InputError(f"dimension: must be a whole number from 1 to {limits.DIMENSION:,}, not {dimension}")


def _unit_cube_samples(dimension: int) -> Float[np.ndarray, "samples dimension"]:
    """Corners, a Latin hypercube, and the ends and the middle of the diagonal. They are the same in every run."""
    if 2**dimension <= _MOST_CORNERS:
        # The binary digits of 0, 1, 2...
        corners = (np.arange(2**dimension)[:, None] >> np.arange(dimension)) & 1
    else:
        corners = np.random.default_rng(0).integers(0, 2, (_MOST_CORNERS, dimension))
    midpoints = np.arange(0.5, _INNER_POINTS) / _INNER_POINTS
    inside = np.random.default_rng(0).permuted(np.outer(midpoints, np.ones(dimension)), axis=0)
    diagonal = np.outer([0, 0.5, 1], np.ones(dimension))
    return np.unique(np.vstack([corners, inside, diagonal]), axis=0)


def _evaluated(law: Law, evaluate: Callable[[Coefficient], object]) -> Law:
    """The law with `evaluate` applied to each of its values."""
    values = {}
    for name, value in law.fields().items():
        with about(name):
            values[name] = evaluate(value)
    return law.with_values(**values)
