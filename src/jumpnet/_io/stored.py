"""The solution file: safetensors, with one JSON document in its metadata. docs/files.md gives the format."""

import dataclasses
import functools
import hashlib
import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from .._certify.certificate import Certificate
from .._core.errors import InputError
from .._methods.registry import pack_network, unpack_network
from .._problem.equation import Problem, ProblemFile
from .._problem.laws import LAWS
from .._problem.region import Domain
from .._sampling.tolerance import Tolerance
from .disk import read_bytes, replacing

# Raise it, and add a migration with a stored fixture, whenever an older release could misread a new file.
VERSION = 2

Migration = Callable[[dict[str, Any]], None]


class Contents(NamedTuple):
    network: Any
    domain: Domain
    certificate: Certificate
    run: dict[str, Any]
    file: ProblemFile | None


def _digest(document: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(document.encode())
    for name in sorted(arrays):
        digest.update(f"{name} {arrays[name].dtype} {arrays[name].shape}".encode())
        digest.update(arrays[name].reshape(-1).data)
    return digest.hexdigest()


def write(path: str | Path, kind: str, tree: dict[str, Any]) -> None:
    """Write nested dicts and lists. Each array becomes a tensor, and {"tensor": name} in the document."""
    arrays: dict[str, np.ndarray] = {}

    def tensor(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        arrays[name := str(len(arrays))] = np.asarray(value, order="C")
        return {"tensor": [name]}

    document = json.dumps(tree, default=tensor, allow_nan=False)
    metadata = {"format": kind, "version": str(VERSION), "document": document, "sha256": _digest(document, arrays)}
    with replacing(path) as file:
        file.write(safetensors.numpy.save(arrays, metadata))


@contextmanager
def reading(path: str | Path, kind: str, migrations: Sequence[Migration] | None = None) -> Iterator[dict[str, Any]]:
    """The tree that `write` stored. Whatever fails while the block interprets it is refused as damage.

    `migrations` take a tree from version 1 to 2, and so on. Without them, a file of an older version is refused.
    """
    read_bytes(path, 1)
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != kind:
                raise InputError(f"{path} is not a {kind} file")
            version = int(metadata["version"])
            if version < VERSION and migrations is None:
                raise InputError(f"{path} is from an older jumpnet, and cannot be resumed; use another folder")
            if version > VERSION:
                raise InputError(
                    f"{path} has format version {metadata['version']}, from a newer jumpnet; upgrade to open it"
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if version < 1 or _digest(metadata["document"], arrays) != metadata["sha256"]:
            raise ValueError("its checksum is wrong")

        def restore(node: dict[str, Any]) -> Any:
            is_tensor = node.keys() == {"tensor"} and isinstance(node["tensor"], list) and len(node["tensor"]) == 1
            return arrays[node["tensor"][0]] if is_tensor else node

        tree = json.loads(metadata["document"], object_hook=restore)
        for migrate in (migrations or ())[version - 1 :]:
            migrate(tree)
        yield tree
    except InputError:
        raise
    except (
        safetensors.SafetensorError,
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        raise InputError(f"{path} is damaged, or is not a {kind} file ({error})") from None


def save(path: str | Path, contents: Contents) -> None:
    network, domain, certificate, run, source = contents
    assert domain.law is not None
    inputs = {field.name: getattr(domain, field.name) for field in dataclasses.fields(domain)}
    inputs["law"] = {"name": domain.law.name, **domain.law.fields()}
    # Counting the weights can take as long as building them.
    packed = pack_network(network) | {"size": network.size}
    tree = {"network": packed, "domain": inputs, "certificate": certificate.as_dict(), "run": run}
    write(path, "jumpnet solution", tree | {"problem": source and vars(source)})


def _from_version_1(tree: dict[str, Any]) -> None:
    # It came from secants, and bounded nothing.
    del tree["certificate"]["gradient_bound"]
    if tree["network"]["kind"] == "fitted":
        tree["network"]["layout"]["is_wide"] = False


def load(path: str | Path) -> Contents:
    with reading(path, "jumpnet solution", [_from_version_1]) as tree:
        inputs, facts = tree["domain"], tree["certificate"]
        law = LAWS[inputs["law"].pop("name")](**inputs["law"]).resolved(len(inputs["names"]))
        ranges = {name: tuple(ends) for name, ends in inputs["parameters"].items()}
        domain = Domain(tuple(inputs["names"]), inputs["horizon"], ranges, law, tuple(inputs["times"]))
        facts |= {name: math.inf for name, value in facts.items() if value is None and not name.startswith("gradient")}
        certificate = Certificate(
            **facts | {"tolerance": Tolerance(**facts["tolerance"]), "notes": tuple(facts["notes"])}
        )
        source = tree["problem"] and ProblemFile(**tree["problem"])
        return Contents(unpack_network(tree["network"]), domain, certificate, tree["run"], source)


@dataclasses.dataclass(frozen=True)
class StoredProblem:
    """It is read when it is first needed: evaluating a network needs none of it."""

    file: ProblemFile

    @functools.cached_property
    def problem(self) -> Problem:
        from .problem_file import parse_problem

        source = self.file
        return parse_problem(source.text, source.overrides, lambda request, *_: source.tables[request.key])
