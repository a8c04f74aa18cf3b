import contextlib
import gc
import io
import sys
from pathlib import Path
from typing import NamedTuple

import openpyxl
import pytest
from hypothesis import settings

from jumpnet._app.command import main

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")

# As in the command: tracing makes many objects, and the suite is mostly tracing and compiling.
gc.set_threshold(50_000)

STORED = Path(__file__).parent / "stored"


class Run(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(monkeypatch, tmp_path):
    """Runs the command in this process, in an empty folder, so that compiled kernels are shared."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["jumpnet", *map(str, arguments)])
        out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as stop:
            main()
        out.seek(0)
        return Run(stop.value.code, out.read(), err.getvalue())

    return run


@pytest.fixture
def fitted():
    return STORED / "v1-fitted.jumpnet"


@pytest.fixture
def constructed():
    return STORED / "v1-constructed.jumpnet"


@pytest.fixture
def saved(tmp_path):
    """Saves text or bytes, or as a workbook a list of rows or a dict of sheets."""

    def save(content, name="table.csv"):
        path = tmp_path / name
        if name.endswith(".xlsx"):
            book = openpyxl.Workbook(write_only=True)
            for title, rows in (content if isinstance(content, dict) else {"Sheet": content}).items():
                sheet = book.create_sheet(title)
                for row in rows:
                    sheet.append(row)
            book.save(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save
