"""The state of a run, in one file that is replaced atomically, so that a kill at any moment leaves a whole one."""

import contextlib
import math
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax

from .._core.arrays import Document
from .._core.collectives import agreed, differing, together
from .._core.errors import InputError, InputWarning
from .._core.evaluation import Network
from .._io import stored
from .._io.disk import check_writable, naming, remove_partial_files
from .._methods.registry import pack_network, unpack_network
from .._paths.fingerprint import fingerprint
from .._paths.traced_model import Model
from .._problem.equation import Problem
from .._problem.signature import Signature, differences
from .record import Record

# Seconds. A save also waits for the end of a chunk of work.
_INTERVAL = 15
_KIND = "jumpnet checkpoint"
_FILE = "checkpoint.safetensors"


class Saved(NamedTuple):
    """`method` is what the method packed, `network` the one being improved, and `best` the best one measured so far."""

    record: Record
    method: Document
    network: Network
    best: Network | None


@contextlib.contextmanager
def claimed(folder: Path) -> Iterator[Path]:
    """The folder, for this run alone. The system frees the lock when a process ends, however it ends."""
    import filelock

    lock = filelock.FileLock(folder / "lock", timeout=0)
    try:
        with together(), naming("use the folder", folder):
            if jax.process_index() == 0:
                folder.mkdir(parents=True, exist_ok=True)
                check_writable(folder / _FILE)
                try:
                    lock.acquire()
                except filelock.Timeout:
                    raise InputError(
                        f"another run is using the checkpoint folder {folder}; give each its own"
                    ) from None
                remove_partial_files(folder)
        yield folder
    finally:
        lock.release()


class Checkpoint:
    """Every process reads the folder, which they must share; only the first writes."""

    def __init__(self, folder: Path, problem: Problem, model: Model, method: str, equation: Signature) -> None:
        self._path = folder / _FILE
        self._saved_at = -math.inf
        self._identity: Document = {
            "method": method,
            "columns": list(problem.domain.columns),
            "box": problem.domain.box.tolist(),
            "equation": equation,
            "jax": jax.__version__,
            "fingerprint": fingerprint(model, problem.domain),
        }

    def _is_own(self, saved: Document) -> bool:
        """The fingerprint sees every number of the problem, but only the same JAX gives the same one."""
        own = self._identity
        if saved["jax"] == own["jax"]:
            return all(saved[key] == own[key] for key in ("method", "fingerprint"))
        has_same_inputs = all(saved[key] == own[key] for key in ("method", "columns", "box"))
        return has_same_inputs and not differences(saved["equation"], own["equation"])

    @property
    def is_due(self) -> bool:
        return bool(agreed(time.perf_counter() - self._saved_at > _INTERVAL))

    def load(self) -> Saved | None:
        with together():
            saved = self._read() if self._path.exists() else None
        # The time of a save also tells the checkpoints of two folders apart.
        if jax.process_count() > 1 and differing({"save": int(1e6 * saved.record.seconds) if saved else -1}):
            raise InputError(f"{self._path.parent}: every process must see the same checkpoint folder")
        return saved

    def _read(self) -> Saved:
        with stored.reading(self._path, _KIND) as tree:
            if "record" not in tree:
                raise InputError(f"{self._path} is from an older jumpnet, and cannot be resumed; use another folder")
            if not self._is_own(tree["identity"]):
                raise InputError(
                    f"{self._path.parent} holds a checkpoint of another problem, method or release; use another folder"
                )
            network = unpack_network(tree["network"])
            best = unpack_network(tree["best"]) if tree["best"] else None
            return Saved(Record.unpack(tree["record"]), tree["method"], network, network if tree["is_best"] else best)

    def save(self, saved: Saved) -> None:
        self._saved_at = time.perf_counter()
        if jax.process_index() > 0:
            return
        is_best = saved.best is saved.network
        tree = {
            "identity": self._identity,
            "record": saved.record.pack(),
            "method": saved.method,
            "network": pack_network(saved.network),
            "is_best": is_best,
            "best": None if saved.best is None or is_best else pack_network(saved.best),
        }
        try:
            stored.write(self._path, _KIND, tree)
        except InputError as error:
            # Stopping would lose the very work that the checkpoint is there to keep.
            warnings.warn(f"{error}; the run goes on, and any earlier checkpoint is whole", InputWarning, stacklevel=1)
