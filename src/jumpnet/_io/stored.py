"""What a solution file holds, and how its older versions are brought up to date. docs/files.md gives the format."""

import dataclasses
import functools
import math
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._certify.certificate import Certificate
from .._core.arrays import Document
from .._core.evaluation import Network
from .._methods.registry import pack_network, unpack_network
from .._problem.equation import Problem, ProblemFile
from .._problem.laws import LAWS
from .._problem.memory_input import MemoryInput
from .._problem.region import Domain
from .._sampling.tolerance import Tolerance
from . import container

_KIND = "jumpnet solution"


def _from_version_1(tree: Document) -> None:
    # It came from secants, and bounded nothing.
    del tree["certificate"]["gradient_bound"]
    if tree["network"]["kind"] == "fitted":
        tree["network"]["layout"]["is_wide"] = False


def _from_version_2(tree: Document) -> None:
    tree["domain"]["memory"] = {}
    tree["domain"]["dates"] = np.zeros(0)
    if tree["network"]["kind"] == "fitted":
        tree["network"]["layout"]["periods"] = 1
        tree["network"]["scaling"]["dates"] = np.zeros(0)
        tree["network"]["scaling"]["deadlines"] = np.zeros(0)


# In order, from version 1. Append one, with a stored fixture, whenever an older release could misread a new file.
MIGRATIONS: tuple[container.Migration, ...] = (_from_version_1, _from_version_2)
VERSION = 1 + len(MIGRATIONS)


def write(path: str | Path, kind: str, tree: Document) -> None:
    """Write a file of the current version. Checkpoints hold networks too, so they share the solutions' version."""
    container.write(path, kind, VERSION, tree)


def reading(path: str | Path, kind: str) -> AbstractContextManager[Document]:
    """Open a file of a kind that has no migrations, and so must be of the current version."""
    return container.reading(path, kind, VERSION, migrations=None)


class Contents(NamedTuple):
    """`file` is None for a problem that was given as Python functions."""

    network: Network
    domain: Domain
    certificate: Certificate
    run: Document
    file: ProblemFile | None


def save(path: str | Path, contents: Contents) -> None:
    tree = {
        # The size is stored because counting the weights can take as long as building them.
        "network": pack_network(contents.network) | {"size": contents.network.size},
        "domain": _pack_domain(contents.domain),
        "certificate": contents.certificate.as_dict(),
        "run": contents.run,
        "problem": None if contents.file is None else vars(contents.file),
    }
    write(path, _KIND, tree)


def load(path: str | Path) -> Contents:
    with container.reading(path, _KIND, VERSION, MIGRATIONS) as tree:
        domain = _unpack_domain(tree["domain"])
        certificate = _unpack_certificate(tree["certificate"])
        file = ProblemFile(**tree["problem"]) if tree["problem"] else None
        return Contents(unpack_network(tree["network"]), domain, certificate, tree["run"], file)


def _pack_domain(domain: Domain) -> Document:
    assert domain.law is not None
    tree = {field.name: getattr(domain, field.name) for field in dataclasses.fields(domain)}
    tree["law"] = {"name": domain.law.name, **domain.law.fields()}
    tree["memory"] = domain.contract_facts()["memory"]
    return tree


def _unpack_domain(tree: Document) -> Domain:
    names = tuple(tree["names"])
    law_class = LAWS[tree["law"].pop("name")]
    law = law_class(**tree["law"]).resolved(len(names))
    ranges = {name: tuple(ends) for name, ends in tree["parameters"].items()}
    memory = {name: MemoryInput(**each | {"values": tuple(each["values"])}) for name, each in tree["memory"].items()}
    return Domain(names, tree["horizon"], ranges, law, tuple(tree["times"]), memory, tree["dates"])


def _unpack_certificate(tree: Document) -> Certificate:
    fields = dict(tree)
    for name, value in tree.items():
        # JSON has no infinity, so None stands for it. A gradient's error that is None was not measured.
        if value is None and not name.startswith("gradient"):
            fields[name] = math.inf
    fields["tolerance"] = Tolerance(**fields["tolerance"])
    fields["notes"] = tuple(fields["notes"])
    return Certificate(**fields)


@dataclasses.dataclass(frozen=True)
class StoredProblem:
    """The problem in a solution file. It is parsed when it is first needed: evaluating a network needs none of it."""

    file: ProblemFile

    @functools.cached_property
    def problem(self) -> Problem:
        from .problem_file import parse_problem

        file = self.file
        return parse_problem(file.text, file.overrides, lambda request, *_: file.tables[request.key])
