"""The manual's examples run."""

import operator
import re
import runpy
import shlex
from pathlib import Path

import pytest

import jumpnet as jn

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"([^\n]*(?:\n[^\n]+)*)\n\n```(\w+)\n(.*?)```", re.DOTALL)
SLOW_PAGES = {"autocallable.md", "contracts.md"}


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] if page.name in SLOW_PAGES else [])
        for page in PAGES
        if "```python" in page.read_text()
    ],
)
def test_examples(page, command, tmp_path):
    names = {}
    for before, language, code in BLOCK.findall(page.read_text()):
        if language in ("toml", "csv"):
            (tmp_path / re.search(r"as `(.+?)`", before)[1]).write_text(code)
        elif language == "python":
            exec(code, names)
        for line in code.splitlines():
            if language == "sh" and line.startswith("jumpnet "):
                words, _, target = line.partition(" > ")
                run = command(*shlex.split(words)[1:])
                assert run.status == 0, line
                if target:
                    (tmp_path / target).write_text(run.out)
    assert names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)(.+?)\)", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in path.read_text().lower(), anchor


def test_every_name_in_the_reference_exists():
    python, members = (ROOT / "docs" / "reference.md").read_text().split("## Python")[1].split("### Solution")
    solution = jn.load(ROOT / "tests" / "stored" / "v2-fitted.jumpnet")
    for text, owner in ((python, jn), (members, solution)):
        first_cells = " ".join(re.findall(r"^\| (`.*?) \|", text, re.MULTILINE))
        names = set(re.findall(r"`([\w.]+)[^`]*`", first_cells)) - {"solution"}
        assert len(names) > 10
        for name in names - {"problem"}:
            assert operator.attrgetter(name)(owner) is not None
    assert {"Normal", "solve", "relu"} <= set(jn.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_source_file_that_is_named_exists(page):
    files = [
        str(path) for folder in ("src", "tests", "benchmarks", "examples") for path in (ROOT / folder).rglob("*.py")
    ]
    for name in re.findall(r"`([\w/]+\.py)`", page.read_text()):
        assert any(file.endswith(f"/{name}") for file in files), name


@pytest.mark.slow
def test_the_calibration_finds_the_parameters():
    found = runpy.run_path(str(ROOT / "examples" / "calibrate.py"))
    assert found["vol"] == pytest.approx(0.22, abs=0.005)
    assert found["rate"] == pytest.approx(0.8, abs=0.08)
