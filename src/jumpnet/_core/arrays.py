"""NumPy or JAX, whichever the values call for.

Opening and evaluating a fitted network needs no JAX, whose import takes a second. So the modules on that path take
`jax`, `jnp` and `lax` from here, where they load at first use.
"""

import dataclasses
import importlib
import sys
import threading
from typing import TYPE_CHECKING, Any, TypeVar
from typing import Annotated as Bool
from typing import Annotated as Float
from typing import Annotated as Int

import numpy as np

_Class = TypeVar("_Class")
_UNREGISTERED: list[Any] = []
_LOCK = threading.Lock()


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        _register()
        return getattr(importlib.import_module(self._module), name)


if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
    from jax import Array, lax
else:
    jax, jnp, lax, Array = _Deferred("jax"), _Deferred("jax.numpy"), _Deferred("jax.lax"), Any

__all__ = [
    "STATIC",
    "Array",
    "Bool",
    "Document",
    "Float",
    "Int",
    "Points",
    "Seeds",
    "is_traced",
    "jax",
    "jnp",
    "lax",
    "namespace",
    "pytree",
]

# Shapes are written in jaxtyping's notation, as in Float[Array, "d paths"]. That library only adds checks at run time,
# and loading it would add a fifth to a short command.
# A row for each point: t, then the coordinates, then the parameters. `Domain` knows their places.
Points = Float[np.ndarray, "*n columns"]
# Two 32-bit words for each independent replicate of the noise.
Seeds = Int[np.ndarray, "*n 2"]
# What JSON can hold, and NumPy arrays: the contents of a stored file.
Document = dict[str, Any]

# The metadata of a `pytree`'s field that is part of its structure: another value compiles again.
STATIC = {"static": True}


def is_traced(*values: Any) -> bool:
    """Whether any of the values, or anything in a list or dict among them, is inside a JAX transformation."""
    if "jax" not in sys.modules or all(type(value) is np.ndarray for value in values):
        return False
    tracer = jax.core.Tracer
    return any(isinstance(leaf, tracer) for leaf in jax.tree.leaves(values))


def namespace(*values: Any) -> Any:
    """NumPy for plain numbers, so that constants fold in double precision and compile nothing; else JAX."""
    return jax.numpy if is_traced(*values) else np


def pytree(cls: _Class) -> _Class:
    """Let kernels take a dataclass as an argument."""
    _UNREGISTERED.append(cls)
    if "jax" in sys.modules:
        _register()
    return cls


def _register() -> None:
    # The package comes before any module of it, or two threads that import at once can deadlock.
    importlib.import_module("jax")
    with _LOCK:
        while _UNREGISTERED:
            _register_class(_UNREGISTERED.pop())


def _register_class(cls: Any) -> None:
    from jax.tree_util import register_pytree_node

    fixed = [field.name for field in dataclasses.fields(cls) if field.metadata == STATIC]
    names = [field.name for field in dataclasses.fields(cls) if field.name not in fixed]
    # The class is part of the structure. Under `register_dataclass`, two laws with equally many fields compare as
    # equal, and a kernel compiled for the first would be run for the second.
    register_pytree_node(
        cls,
        lambda node: ([getattr(node, name) for name in names], (cls, *(getattr(node, name) for name in fixed))),
        lambda structure, leaves: cls(**dict(zip((*fixed, *names), (*structure[1:], *leaves), strict=True))),
    )
