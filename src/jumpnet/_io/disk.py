"""Reading and writing whole files, with refusals that name them."""

import contextlib
import math
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from .._core.errors import InputError
from .._core.signals import interruptible

# In order of preference. Windows-1252 comes last, since nearly any bytes are valid in it.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_PARTIAL = ".part"


@contextlib.contextmanager
def naming(verb: str, path: str | Path) -> Iterator[None]:
    """Turn the system's errors into refusals."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot {verb} {path}: {error.strerror or error}") from None


def read_bytes(path: str | Path, size: int = -1) -> bytes:
    with naming("read", path), open(path, "rb") as file:
        return file.read(size)


def read_text(path: str | Path) -> str:
    """With a line feed at the end of each line."""
    from charset_normalizer import from_bytes

    # The library's own ranking goes by how much the text looks like prose, which a table does not.
    readings = from_bytes(read_bytes(path), cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    text = str(min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding))) if readings else "\0"
    if "\0" in text:
        raise InputError(f"cannot read {path}: it is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _beside(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex[:12]}{_PARTIAL}")


def check_suffix(path: str | Path, what: str, *suffixes: str) -> None:
    """Refuse a name that promises another format."""
    if Path(path).suffix.lower() not in ("", *suffixes):
        raise InputError(f"cannot write {path}: the name of {what} must end in {' or '.join(suffixes)}")


def check_writable(path: str | Path) -> None:
    """Refuse a bad destination before the work starts."""
    path = Path(path)
    with naming("write", path):
        if path.is_dir():
            raise InputError(f"cannot write {path}: it is a folder")
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is not a regular file")
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"cannot write {path}: it is read-only")
        if path.exists() and any(_is_open_as(path, descriptor) for descriptor in (1, 2)):
            raise InputError(f"cannot write {path}: this process prints to it")
        probe = _beside(path.resolve())
        probe.touch()
        probe.unlink()


def _is_open_as(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except OSError:
        return False


@contextlib.contextmanager
def replacing(path: str | Path) -> Iterator[IO[bytes]]:
    """A temporary file that takes the place of `path` when the block ends well. Else the old file stays whole."""
    target = Path(path).resolve()
    temporary = _beside(target)
    with interruptible(), naming("write", path):
        check_writable(path)
        try:
            with open(temporary, "xb", opener=lambda name, flags: _open_like(target, name, flags)) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def _open_like(model: Path, name: str, flags: int) -> int:
    """A new file that is never open to more people than the model is, since a solution holds the user's tables."""
    if not model.exists():
        return os.open(name, flags, 0o666)
    status = model.stat()
    descriptor = os.open(name, flags, 0o600)
    # Some file systems have no owners or modes, and only root may give a file away.
    if hasattr(os, "chown"):
        with contextlib.suppress(OSError):
            os.chown(name, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)
    with contextlib.suppress(OSError):
        os.chmod(name, status.st_mode)
    return descriptor


def remove_partial_files(folder: Path) -> None:
    """What killed processes left of their `replacing`, in a folder where no other can be writing."""
    for path in folder.glob(f".{'[0-9a-f]' * 12}{_PARTIAL}"):
        path.unlink(missing_ok=True)
