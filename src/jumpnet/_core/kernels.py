"""Compiled kernels, with the options and the precision that they need."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .arrays import jax

# XLA's CPU backend splits each small loop among threads, which costs more than it gains, and it drops barriers
# before it fuses. One kernel for each core, with the barriers kept, is several times faster.
_CPU_OPTIONS = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,cse_barrier_expander",
}
_DRAFT_OPTIONS = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}
# Timing candidate kernels would make a GPU's rounding, and so a seeded result, vary from run to run.
_GPU_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


def power_of_two(value: float) -> int:
    """The largest one within `value`, or 1. Sizes come in these, so that few shapes are compiled."""
    return 1 << max(int(value).bit_length() - 1, 0)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def kernel(*static: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`jax.jit` with the options above. The backend is chosen at the first call, not at import.

    A call with `draft=True` uses code that is several times faster to compile on a CPU, and far slower to run.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.cache
        def compiled(draft: bool) -> Callable[..., Any]:
            on_cpus = _CPU_OPTIONS | _draft_options() if draft else _CPU_OPTIONS
            options: Any = {"cpu": on_cpus, "gpu": _GPU_OPTIONS}.get(jax.default_backend())
            return jax.jit(function, static_argnames=static, compiler_options=options)

        @functools.wraps(function)
        def call(*args: Any, draft: bool = False, **kwargs: Any) -> Any:
            return compiled(draft and on_cpu())(*args, **kwargs)

        return call

    return decorate


@functools.cache
def _draft_options() -> dict[str, Any]:
    try:
        jax.jit(lambda: 0, compiler_options=_DRAFT_OPTIONS).lower().compile()
    except jax.errors.JaxRuntimeError:
        # XLA retires such options from time to time, and they only save time.
        return {}
    return _DRAFT_OPTIONS


@contextlib.contextmanager
def precision(dtype: Any) -> Iterator[None]:
    """Compute in `dtype` on this thread, whatever the user's flags. A GPU's default products round near 1e-3."""
    with jax.enable_x64(dtype == np.float64), jax.default_matmul_precision("highest"):
        yield
