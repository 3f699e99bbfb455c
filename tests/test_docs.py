"""The manual's examples run, and its links resolve."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def parametrize_pages_containing(text):
    pages = [page for page in PAGES if text in page.read_text()]
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


@parametrize_pages_containing("```pycon")
def test_pycon_examples_pass_as_doctests(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```pycon\n(.*?)```", page.read_text(), re.S)
    session = doctest.DocTestParser().get_doctest("\n".join(blocks), {}, page.name, None, 0)
    result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(session)
    assert result.attempted and not result.failed


def test_tutorial_commands_succeed(tmp_path):
    commands = re.findall(r"^\$ (.*)", (ROOT / "docs" / "tutorial.md").read_text(), re.M)
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.run(
        ["sh", "-ec", "\n".join(commands)],
        cwd=tmp_path,
        env={**os.environ, "PATH": search_path},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    output = " ".join(process.stdout.split())
    assert "9.60 hours of procedures" in output
    assert "Stored 60 new or changed reviews" in output
    assert "Amount to demand" in (tmp_path / "investigation-1.html").read_text()


@parametrize_pages_containing("](")
def test_relative_links_and_anchors_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target_path = page.parent / target if target else page
        assert target_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text(), re.M)
            slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in slugs
