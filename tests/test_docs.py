"""The manual's examples run."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"([^\n]*(?:\n[^\n]+)*)\n\n```(\w+)\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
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
                assert command(*shlex.split(line)[1:]).status == 0, line
    assert names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)(.+?)\)", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in path.read_text().lower(), anchor


def test_the_calibration_finds_the_parameters():
    found = runpy.run_path(str(ROOT / "examples" / "calibrate.py"))
    assert found["vol"] == pytest.approx(0.22, abs=0.005)
    assert found["rate"] == pytest.approx(0.8, abs=0.08)
