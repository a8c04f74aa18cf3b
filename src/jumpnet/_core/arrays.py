"""NumPy or JAX, whichever the values call for.

Opening and evaluating a fitted network needs no JAX, whose import takes a second. So the modules on that path take
`jax`, `jnp` and `lax` from here, where they load at first use.
"""

import dataclasses
import importlib
import sys
import threading
from collections.abc import Iterable
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar
from typing import Annotated as Bool
from typing import Annotated as Float
from typing import Annotated as Int

import numpy as np

_Instance = TypeVar("_Instance")
# Classes marked with `pytree` wait here until JAX is loaded.
_UNREGISTERED: list[type] = []
_LOCK = threading.Lock()


class _Deferred:
    """A module that is imported when one of its names is first used."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> object:
        _register()
        return getattr(importlib.import_module(self._module), name)


if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
    from jax import Array, lax
else:
    jax = _Deferred("jax")
    jnp = _Deferred("jax.numpy")
    lax = _Deferred("jax.lax")
    Array = object

__all__ = [
    "STATIC",
    "Array",
    "Bool",
    "Document",
    "EitherArray",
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
# A row for each point: t, the coordinates, the memory and the parameters. `Domain` knows their places.
Points = Float[np.ndarray, "*n columns"]
# Two 32-bit words for each independent replicate of the noise.
Seeds = Int[np.ndarray, "*n 2"]
# NumPy's array for a constant, and JAX's inside a transformation. `namespace` gives the functions that suit it.
EitherArray: TypeAlias = np.ndarray | Array
# What JSON can hold, and NumPy arrays: the contents of a stored file.
Document = dict[str, Any]

# The metadata of a `pytree`'s field that is part of its structure: another value compiles again.
STATIC = {"static": True}


def is_traced(*values: object) -> bool:
    """Whether any of the values, or anything in a list or dict among them, is inside a JAX transformation."""
    if "jax" not in sys.modules or all(type(value) is np.ndarray for value in values):
        return False
    tracer = jax.core.Tracer
    return any(isinstance(leaf, tracer) for leaf in jax.tree.leaves(values))


def namespace(*values: object) -> ModuleType:
    """NumPy for plain numbers, so that constants fold in double precision and compile nothing; else JAX."""
    return jax.numpy if is_traced(*values) else np


def pytree(cls: type[_Instance]) -> type[_Instance]:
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


def _register_class(cls: type) -> None:
    from jax.tree_util import register_pytree_node

    static_names = [field.name for field in dataclasses.fields(cls) if field.metadata == STATIC]
    child_names = [field.name for field in dataclasses.fields(cls) if field.name not in static_names]

    def flatten(node: object) -> tuple[list[object], tuple[object, ...]]:
        children = [getattr(node, name) for name in child_names]
        static_values = [getattr(node, name) for name in static_names]
        # The class is part of the structure. Under `register_dataclass`, two laws with equally many fields compare as
        # equal, and a kernel compiled for the first would be run for the second.
        return children, (cls, *static_values)

    def unflatten(structure: tuple[object, ...], children: Iterable[object]) -> object:
        _, *static_values = structure
        return cls(**dict(zip((*static_names, *child_names), (*static_values, *children), strict=True)))

    register_pytree_node(cls, flatten, unflatten)
