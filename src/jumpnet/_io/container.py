"""A tree of JSON values and arrays as one safetensors file, with a kind, a version and a checksum."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from .._core.arrays import Document
from .._core.errors import InputError
from .disk import read_bytes, replacing

# It changes a tree, in place, from one version to the next.
Migration = Callable[[Document], None]

# What reading or interpreting a damaged file can raise.
_DAMAGE = (safetensors.SafetensorError, OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


def write(path: str | Path, kind: str, version: int, tree: Document) -> None:
    """Write nested dicts and lists, atomically."""
    document, arrays = _encode(tree)
    metadata = {"format": kind, "version": str(version), "document": document, "sha256": _digest(document, arrays)}
    with replacing(path) as file:
        file.write(safetensors.numpy.save(arrays, metadata))


@contextmanager
def reading(path: str | Path, kind: str, version: int, migrations: Sequence[Migration] | None) -> Iterator[Document]:
    """The tree that `write` stored, as of `version`. Whatever fails while the block interprets it is refused as damage.

    `migrations` take a tree from version 1 to 2, and so on. Without them, a file of an older version is refused.
    """
    # A file that cannot be opened is refused as such, and not as damaged.
    read_bytes(path, 1)
    try:
        yield _read(path, kind, version, migrations)
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged, or is not a {kind} file ({error})") from None


def _read(path: str | Path, kind: str, version: int, migrations: Sequence[Migration] | None) -> Document:
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata()
        if metadata is None or metadata.get("format") != kind:
            raise InputError(f"{path} is not a {kind} file")
        found = int(metadata["version"])
        if found < version and migrations is None:
            raise InputError(f"{path} is from an older jumpnet, and cannot be resumed; use another folder")
        if found > version:
            raise InputError(
                f"{path} has format version {metadata['version']}, from a newer jumpnet; upgrade to open it"
            )
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if found < 1 or _digest(metadata["document"], arrays) != metadata["sha256"]:
        raise ValueError("its checksum is wrong")
    tree = _decode(metadata["document"], arrays)
    if migrations is not None:
        for migrate in migrations[found - 1 :]:
            migrate(tree)
    return tree


def _encode(tree: Document) -> tuple[str, dict[str, np.ndarray]]:
    """The tree as JSON, in which {"tensor": [name]} stands for each array, and the arrays by name."""
    arrays: dict[str, np.ndarray] = {}

    def stand_in(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        name = str(len(arrays))
        arrays[name] = np.asarray(value, order="C")
        return {"tensor": [name]}

    document = json.dumps(tree, default=stand_in, allow_nan=False)
    return document, arrays


def _decode(document: str, arrays: dict[str, np.ndarray]) -> Document:
    def restore(node: Document) -> Document | np.ndarray:
        is_tensor = node.keys() == {"tensor"} and isinstance(node["tensor"], list) and len(node["tensor"]) == 1
        return arrays[node["tensor"][0]] if is_tensor else node

    return json.loads(document, object_hook=restore)


def _digest(document: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(document.encode())
    for name in sorted(arrays):
        digest.update(f"{name} {arrays[name].dtype} {arrays[name].shape}".encode())
        digest.update(arrays[name].reshape(-1).data)
    return digest.hexdigest()
