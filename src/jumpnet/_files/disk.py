"""Reading and writing whole files, with refusals that name them."""

import contextlib
import io
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

from .._errors import InputError


@contextlib.contextmanager
def _naming(verb: str, path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot {verb} {path}: {error.strerror or error}") from None
    except UnicodeError:
        raise InputError(f"cannot {verb} {path}: it is not UTF-8 text; save it as UTF-8") from None


def read_bytes(path: str | Path, size: int = -1) -> bytes:
    with _naming("read", path), open(path, "rb") as file:
        return file.read(size)


def read_text(path: str | Path) -> str:
    with _naming("read", path):
        return Path(path).read_text("utf-8-sig")


def text_lines(path: str | Path, content: bytes) -> Iterator[str]:
    """The lines of what was read from `path`, decoded as they are needed."""
    with _naming("read", path):
        yield from io.TextIOWrapper(io.BytesIO(content), "utf-8")


def _beside(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex[:12]}{path.suffix}.part")


def check_writable(path: str | Path) -> None:
    """Refuse a bad destination before the work starts."""
    if (path := Path(path)).is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    with _naming("write", path):
        (probe := _beside(path.resolve())).touch()
        probe.unlink()


@contextlib.contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """A temporary path that takes the place of `path` when the block ends well. Else the old file stays whole."""
    check_writable(path)
    temporary = _beside(target := Path(path).resolve())
    with _naming("write", path):
        try:
            yield temporary
            with open(temporary, "rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def make_folder(path: str | Path) -> None:
    with _naming("make the folder", path):
        Path(path).mkdir(parents=True, exist_ok=True)
