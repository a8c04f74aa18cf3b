"""The methods by name. Each loads when it is used, so that opening a fitted network needs neither JAX nor SciPy."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from .._core.errors import InputError, suggestion

if TYPE_CHECKING:
    from .._core.arrays import Document
    from .._core.evaluation import Network
    from .interface import Method


class Entry(NamedTuple):
    """`method` and `network` are classes, as module:name. `kind` is the network's name in stored files."""

    method: str
    network: str
    kind: str


METHODS = {
    "fit": Entry(".fit.trainer:Trainer", ".fit.fitted:Fitted", "fitted"),
    "construct": Entry(".construct.sizing:Builder", ".construct.constructed:Constructed", "constructed"),
}


def _module(place: str) -> tuple[ModuleType, str]:
    module, name = place.split(":")
    return importlib.import_module(module, __package__), name


def method_named(name: str) -> "type[Method]":
    if name not in METHODS:
        raise InputError(f"unknown method '{name}'{suggestion(name, METHODS)}")
    return getattr(*_module(METHODS[name].method))


def pack_network(network: "Network") -> "Document":
    kinds = {entry.network.split(":")[1]: entry.kind for entry in METHODS.values()}
    return {"kind": kinds[type(network).__name__]} | network.pack()


def unpack_network(tree: "Document") -> "Network":
    places = {entry.kind: entry.network for entry in METHODS.values()}
    return getattr(*_module(places[tree["kind"]])).unpack(tree)
