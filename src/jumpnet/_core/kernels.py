"""Compiled kernels, with the options and the precision that they need."""

import contextlib
import enum
import functools
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from .arrays import jax

_Result = TypeVar("_Result")
_Options = dict[str, str | int | bool]

# XLA's CPU backend splits each small loop among threads, which costs more than it gains, and it drops barriers
# before it fuses. One kernel for each core, with the barriers kept, is several times faster.
_CPU_OPTIONS: _Options = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,cse_barrier_expander",
}
# Timing candidate kernels would make a GPU's rounding, and so a seeded result, vary from run to run.
_GPU_OPTIONS: _Options = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


class Effort(enum.IntEnum):
    """How hard XLA optimises for a CPU. Below `FULL`, the value is the level of its optimisation.

    A `DRAFT` compiles in a quarter of the time, and runs ten times slower. `LIGHT` takes half, and runs a third slower.
    """

    DRAFT = 0
    LIGHT = 1
    FULL = 3


def power_of_two(value: float) -> int:
    """The largest one within `value`, or 1. Sizes come in these, so that few shapes are compiled."""
    return 1 << max(int(value).bit_length() - 1, 0)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def kernel(*static: str) -> Callable[[Callable[..., _Result]], Callable[..., _Result]]:
    """`jax.jit` with the options above. The backend is chosen at the first call, not at import.

    A call may give an `effort`.
    The kernel keeps the function's return type. Its argument types are not kept: it takes NumPy arrays for JAX's.
    """

    def decorate(function: Callable[..., _Result]) -> Callable[..., _Result]:
        @functools.cache
        def compiled(effort: Effort) -> Callable[..., _Result]:
            return jax.jit(function, static_argnames=static, compiler_options=_compiler_options(effort))

        @functools.wraps(function)
        def call(*args: object, effort: Effort = Effort.FULL, **kwargs: object) -> _Result:
            return compiled(effort if on_cpu() else Effort.FULL)(*args, **kwargs)

        return call

    return decorate


def _compiler_options(effort: Effort) -> _Options | None:
    match jax.default_backend():
        case "cpu" if effort < Effort.FULL:
            return _CPU_OPTIONS | _hasty_options(effort)
        case "cpu":
            return _CPU_OPTIONS
        case "gpu":
            return _GPU_OPTIONS
    return None


@functools.cache
def _hasty_options(effort: Effort) -> _Options:
    options: _Options = {"xla_backend_optimization_level": int(effort), "xla_cpu_use_fusion_emitters": False}
    if effort == Effort.DRAFT:
        options["xla_cpu_parallel_codegen_split_count"] = 1
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        # XLA retires such options from time to time, and they only save time.
        return {}
    return options


@contextlib.contextmanager
def precision(dtype: DTypeLike) -> Iterator[None]:
    """Compute in `dtype` on this thread, whatever the user's flags. A GPU's default products round near 1e-3."""
    with jax.enable_x64(dtype == np.float64), jax.default_matmul_precision("highest"):
        yield
