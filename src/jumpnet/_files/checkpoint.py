"""The state of a run, in one file that is replaced atomically, so that a kill at any moment leaves a whole one."""

import math
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax

from .._devices import agreed
from .._errors import InputError
from .._paths.fingerprint import fingerprint
from .._paths.model import Model
from .._region import Domain
from . import stored
from .disk import check_writable, make_folder

# Well inside the promised 30 s, since a save waits for the end of a chunk of work.
_INTERVAL = 15
_KIND = "jumpnet checkpoint"


class Saved(NamedTuple):
    """`network` is the one being improved, and `best` the best one measured so far."""

    facts: dict[str, Any]
    arrays: dict[str, Any]
    network: Any
    best: Any


class Checkpoint:
    """Every process reads the folder, which they must share; only the first writes."""

    def __init__(self, folder: str | Path, model: Model, domain: Domain, method: str) -> None:
        self._path, self._saved_at = Path(folder, "checkpoint.safetensors"), -math.inf
        self._fingerprint = fingerprint(model, domain, method)
        if jax.process_index() == 0:
            make_folder(folder)
            check_writable(self._path)

    @property
    def is_due(self) -> bool:
        return bool(agreed(time.perf_counter() - self._saved_at > _INTERVAL))

    def load(self) -> Saved | None:
        exists = self._path.exists()
        if agreed(exists) and agreed(not exists):
            raise InputError(f"{self._path.parent}: every process must see the same checkpoint folder")
        if not exists:
            return None
        with stored.reading(self._path, _KIND) as tree:
            if tree["fingerprint"] != self._fingerprint:
                raise InputError(
                    f"{self._path.parent} holds a checkpoint of another problem or method; use another folder"
                )
            network = stored.unpack_network(tree["network"])
            best = network if tree["best"] == "same" else tree["best"] and stored.unpack_network(tree["best"])
            return Saved(tree["facts"], tree["arrays"], network, best)

    def save(self, saved: Saved) -> None:
        self._saved_at = time.perf_counter()
        if jax.process_index() == 0:
            best = (
                "same" if saved.best is saved.network else saved.best and stored.pack_network(saved.best, sized=False)
            )
            networks = {"network": stored.pack_network(saved.network, sized=False), "best": best}
            stored.write(self._path, _KIND, saved._asdict() | networks | {"fingerprint": self._fingerprint})
