"""The equation as immutable data, checked before anything is compiled."""

import inspect
import keyword
import numbers
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._core import limits
from .._core.arrays import is_traced, jax
from .._core.errors import InputError, about, suggestion
from .._core.programs import Program, trace
from .correlation import check_correlation, without_rounding_fault
from .laws import Law
from .region import Domain, Region

RESERVED = frozenset({"t", "x", "z", "u", "d", "T", "pi"})


@dataclass(frozen=True, eq=False)
class Jump:
    """One jump term: at rate `intensity(t, x)`, the state moves by `size(t, x, z)` for a mark z, by default z.

    `clock="shared"` moves all coordinates together. With `clock="own"`, coordinate i has its own clock and moves
    alone, by entry i of the size of a fresh mark. `compensated=False` drops the c . grad u term.
    """

    intensity: Any
    marks: Law
    _: KW_ONLY
    size: Any = None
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
    With `kind="geometric"`, drift, diffusion and jump sizes are rates per unit of x.
    """

    dimension: int
    horizon: float
    terminal: Any
    _: KW_ONLY
    kind: str | Sequence[str] = "additive"
    drift: Any = 0.0
    diffusion: Any = None
    correlation: Any = None
    floor: Mapping[str, float] = field(default_factory=dict)
    jumps: Sequence[Jump] = ()
    source: Any = 0.0
    discount: Any = 0.0
    region: Region | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    names: Sequence[str] | None = None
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
        self._mend_correlations()
        _ = self.domain, self.floors
        self._check_coefficients()
        for index in range(len(self.jumps)):
            with about(f"process.jumps[{index}]"):
                self._check_jump(index)

    def _mend_correlations(self) -> None:
        def mended(law: Any, key: str) -> Any:
            if getattr(law, "correlation", None) is None:
                return law
            return replace(law, correlation=without_rounding_fault(law.correlation, f"{key}.correlation"))

        object.__setattr__(self, "correlation", without_rounding_fault(self.correlation, "process.correlation"))
        jumps = (
            replace(jump, marks=mended(jump.marks, f"process.jumps[{i}].marks")) for i, jump in enumerate(self.jumps)
        )
        object.__setattr__(self, "jumps", list(jumps))
        if isinstance(self.region, Region):
            object.__setattr__(self, "region", replace(self.region, law=mended(self.region.law, "region")))

    def __getstate__(self) -> bytes:
        # Coefficients are often lambdas or closures, which `pickle` itself cannot take.
        import cloudpickle

        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))

    def __repr__(self) -> str:
        parameters = f", parameters={list(self.parameters)}" if self.parameters else ""
        return f"Problem(dimension={self.dimension}, horizon={self.horizon:g}, jumps={len(self.jumps)}{parameters})"

    @cached_property
    def geometric(self) -> np.ndarray:
        kinds = [self.kind] * self.dimension if isinstance(self.kind, str) else list(self.kind)
        if len(kinds) != self.dimension:
            raise InputError(f"process.kind: must be one kind or {self.dimension} of them, not {len(kinds)}")
        for kind in set(kinds) - {"additive", "geometric"}:
            raise InputError(f"process.kind: unknown kind '{kind}'{suggestion(str(kind), ['additive', 'geometric'])}")
        return np.array(kinds) == "geometric"

    @cached_property
    def floors(self) -> np.ndarray:
        floors, names = np.full(self.dimension, -np.inf), self.domain.names
        for name, value in self.floor.items():
            if name not in names:
                raise InputError(f"process.floor: unknown coordinate '{name}'{suggestion(str(name), names)}")
            with about(f"process.floor.{name}"):
                floors[names.index(name)] = _shaped(_finite(value), [()], "a number")
        return floors

    @cached_property
    def domain(self) -> Domain:
        names = coordinate_names(self.dimension, self.names)
        if len(self.parameters) > limits.PARAMETERS:
            raise InputError(f"parameters: there may be {limits.PARAMETERS}, not {len(self.parameters)}")
        check_names("parameters", list(self.parameters), set(names))
        parameters = {name: _range(f"parameters.{name}", ends) for name, ends in self.parameters.items()}
        law, times = None, (0.0, float(self.horizon))
        if self.region is not None:
            if not isinstance(self.region, Region) or not isinstance(self.region.law, Law):
                raise InputError("region: must be a Region of a law, such as Region(Uniform(70, 130))")
            with about("region"):
                if self.region.law.dimension not in (None, self.dimension):
                    raise InputError(f"dimension: must be the problem's, {self.dimension}")
                law = _evaluated(self.region.law, _finite).resolved(self.dimension)
                law.check()
            times = times if self.region.times is None else _range("region.times", self.region.times)
            if times[0] < 0 or times[1] > self.horizon:
                raise InputError(f"region.times: must lie within [0, {self.horizon:g}], not {list(times)}")
        return Domain(names, float(self.horizon), parameters, law, times)

    @cached_property
    def is_semilinear(self) -> bool:
        return "u" in self.program(self.function(self.source, "t", "x", "u")).uses

    @cached_property
    def parameter_samples(self) -> list[dict[str, Any]]:
        """Corners of the parameters' box and points inside it: where values that depend on them are checked."""
        ranges = np.reshape(list(self.domain.parameters.values()), (-1, 2))
        numbers = np.arange(2 ** len(ranges)) if len(ranges) <= 5 else None
        corners = np.random.default_rng(0).integers(0, 2, (32, len(ranges)))
        corners = corners if numbers is None else numbers[:, None] >> np.arange(len(ranges)) & 1
        inside = np.random.default_rng(0).permuted(np.outer(np.arange(0.5, 12) / 12, np.ones(len(ranges))), axis=0)
        shares = np.unique(np.vstack([corners, inside, np.outer([0, 0.5, 1], np.ones(len(ranges)))]), axis=0)
        values = ranges[:, 0] * (1 - shares) + ranges[:, 1] * shares
        return [dict(zip(self.parameters, row, strict=True)) for row in values] or [{}]

    def function(self, value: Any, *positional: str) -> Callable[..., Any]:
        """A coefficient as a function of keywords, which picks its own from t, x, z, u and the parameters."""
        if not callable(value):
            constant = _finite(value)
            return lambda **_: constant
        try:
            signature = list(inspect.signature(value).parameters.values())
        except (TypeError, ValueError):
            signature = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in positional]
        takes_all = any(p.kind is p.VAR_KEYWORD for p in signature)
        named = [name for name in self.parameters if takes_all or name in [p.name for p in signature]]
        # A default marks an argument as the user's own, unless it bears the name of one that the function is given.
        wanted_ones = [p for p in signature if p.default is p.empty or p.name in positional]
        free = [p for p in wanted_ones if p.name not in named and p.kind < p.VAR_POSITIONAL]
        keywords = [*named, *(p.name for p in signature if p.kind is p.KEYWORD_ONLY and p.name in positional)]
        if any(p.kind is p.VAR_POSITIONAL for p in signature):
            free = signature[:1] * len(positional)
        # A function may leave out u, or everything but the parameters.
        is_swapped = any(p.name in RESERVED and p.name != name for p, name in zip(free, positional, strict=False))
        if is_swapped or len(free) not in (0, len(positional), len(set(positional) - {"u"})):
            wanted, given = ", ".join(positional) or "only parameters", ", ".join(p.name for p in free)
            raise InputError(f"must take ({wanted}) and any declared parameters by name, not ({given})")

        def call(**values: Any) -> Any:
            try:
                leading = [values[n] for n in positional[: len(free)]]
                return _array(value(*leading, **{n: values[n] for n in keywords}))
            except InputError:
                raise
            except Exception as error:
                raise InputError(f"the function failed under JAX tracing ({error})".split("\n")[0]) from error

        return call

    def program(self, function: Callable[..., Any], dtype: Any = np.float64, z: tuple[int, ...] = ()) -> Program:
        shapes = {"t": (), "x": (self.dimension,), "z": z, "u": (), **dict.fromkeys(self.parameters, ())}
        return trace(function, shapes, dtype)

    def marks(self, index: int, /, **values: Any) -> Law:
        """The resolved law of a jump term's marks, at the given parameters."""
        jump, d = self.jumps[index], self.dimension
        law = _evaluated(jump.marks, lambda value: self.function(value)(**values))
        length = law.length()
        if length is None and d > 1 and jump.clock == "shared":
            raise InputError(f"say whether a mark is one number (dimension = 1) or a vector (dimension = {d})")
        if length is not None and length != -1 and not 1 <= length <= limits.DIMENSION:
            raise InputError(f"dimension: must be from 1 to {limits.DIMENSION:,}, not {length}")
        return law.resolved(d if length is None or length == -1 else length)

    def size(self, index: int) -> Any:
        """A jump term's size, which by default is its mark."""
        return (lambda t, x, z: z) if self.jumps[index].size is None else self.jumps[index].size

    def mark_shape(self, index: int) -> tuple[int, ...]:
        length = self.marks(index, **self.parameter_samples[0]).dimension or 1
        is_vector = length > 1 or (self.dimension == 1 and self.jumps[index].marks.dimension is None)
        return (length,) * is_vector

    def values(self, program: Program) -> list[np.ndarray]:
        """A coefficient's values at `parameter_samples`, or none if it depends on more than the parameters."""
        if program.uses & RESERVED:
            return []
        with jax.enable_x64(True):
            return [np.asarray(program(**sample)) for sample in self.parameter_samples[: None if program.uses else 1]]

    def _checked(self, value: Any, arguments: str, shapes: list[Any] | None, wanted: str, z: Any = ()) -> Program:
        program = self.program(self.function(value, *arguments), z=z)
        if shapes is not None:
            _shaped(program, shapes, wanted)
        for sample in self.values(program):
            _finite(sample)
        return program

    def _check_coefficients(self) -> None:
        d = self.dimension
        for key, arguments in (("terminal", "x"), ("source", "txu"), ("discount", "tx")):
            with about(f"equation.{key}"):
                self._checked(getattr(self, key), arguments, [(), (1,)], "one number (reduce with sum, mean or max)")
        with about("process.drift"):
            self._checked(self.drift, "tx", [(), (d,)], f"one number or {d} of them")
        with about("process.diffusion"):
            diffusion = self._checked(1.0 if self.diffusion is None else self.diffusion, "tx", None, "")
            shapes = [(), (d,), (d, *diffusion.shape[1:2])]
            _shaped(diffusion, shapes, f"one number, {d} of them, or a matrix with {d} rows")
        if self.correlation is not None:
            with about("process.correlation"):
                for sample in self.values(self._checked(self.correlation, "", None, "")):
                    check_correlation(sample, diffusion.shape[1] if len(diffusion.shape) == 2 else d)

    def _check_jump(self, index: int) -> None:
        jump, d = self.jumps[index], self.dimension
        if jump.clock not in ("shared", "own") and (jump.clock is not None or d > 1):
            raise InputError('clock: must be "shared" (all coordinates jump together) or "own" (each jumps alone)')
        with about("intensity"):
            shapes = [(), (d,)] if jump.clock == "own" or d == 1 else [()]
            wanted = f"one number or {d} of them" if jump.clock == "own" else "one number on a shared clock"
            for sample in self.values(self._checked(jump.intensity, "tx", shapes, wanted)):
                if sample.min() < 0:
                    raise InputError(f"must not be negative, but is {sample.min():g}")
                if (expected := sample.max() * self.horizon) > limits.JUMPS:
                    raise InputError(f"a clock may expect {limits.JUMPS:,} jumps, not {expected:.6g}")
        with about("marks"):
            if not isinstance(jump.marks, Law):
                raise InputError("must be a law, such as Normal(-0.1, 0.15, dimension=1)")
            if jump.clock == "own" and "correlation" in jump.marks.fields():
                raise InputError("correlation: on own clocks each coordinate jumps alone, so marks take none")
            for values in self.parameter_samples:
                _evaluated(self.marks(index, **values), _finite).check()
        with about("size"):
            self._checked(self.size(index), "txz", [(), (d,)], f"one number or {d} of them", self.mark_shape(index))


def check_dimension(dimension: Any) -> None:
    if not isinstance(dimension, numbers.Integral) or not 1 <= int(dimension) <= limits.DIMENSION:
        raise InputError(f"dimension: must be a whole number from 1 to {limits.DIMENSION:,}, not {dimension}")


def coordinate_names(dimension: int, names: Sequence[str] | None) -> tuple[str, ...]:
    if names is None:
        return tuple(f"x{i + 1}" for i in range(dimension))
    if len(names) != dimension:
        raise InputError(f"names: must be {dimension} names, not {len(names)}")
    check_names("names", names, set())
    return tuple(names)


def check_names(key: str, names: Sequence[str], taken: set[str], *, columns: bool = True) -> None:
    """Refuse names that an expression could not use, or that would clash. Column headers ignore case."""
    fold: Callable[[str], str] = str.lower if columns else str
    seen = {fold(name): name for name in taken}
    for name in names:
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
            raise InputError(f"{key}: {name!r} is not a usable name: use letters, digits and _, and no Python keyword")
        is_header = columns and fold(name) in ("t", "u", "error")
        if name in RESERVED or (is_header and name == fold(name)):
            raise InputError(f"{key}: the name '{name}' is reserved")
        if seen.get(fold(name)) == name:
            raise InputError(f"{key}: the name '{name}' is defined twice")
        if is_header or fold(name) in seen:
            other = seen.get(fold(name), fold(name))
            raise InputError(
                f"{key}: '{name}' and '{other}' would be one column, since the headers of tables ignore case"
            )
        seen[fold(name)] = name


def _evaluated(law: Law, evaluate: Callable[[Any], Any]) -> Law:
    values = {}
    for name, value in law.fields().items():
        with about(name):
            values[name] = evaluate(value)
    return replace(law, **values)


def _array(value: Any) -> Any:
    if is_traced(value):
        return jax.numpy.asarray(value, float)
    try:
        return np.array(value, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"must be numbers, not {type(value).__name__}") from None


def _finite(value: Any) -> np.ndarray:
    if not np.isfinite(array := _array(value)).all():
        raise InputError(f"must be finite, not {array[~np.isfinite(array)].flat[0]}")
    return array


def _shaped(value: Any, shapes: list[Any], wanted: str) -> Any:
    if value.shape not in shapes:
        raise InputError(f"must be {wanted}, not of shape {value.shape}")
    return value


def _range(key: str, ends: Any) -> tuple[float, float]:
    with about(key):
        low, high = _shaped(_finite(ends), [(2,)], "a range [low, high]")
        if low > high:
            raise InputError(f"must be a range [low, high], not [{low:g}, {high:g}]")
    return float(low), float(high)
