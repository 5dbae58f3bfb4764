"""Runs the Python in the manual. A page's blocks share their names."""

import pytest
from common import blocks_of


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, code in blocks_of(page, "krn"):
        (tmp_path / (name or "block.krn")).write_text(code, encoding="utf-8")
    blocks = blocks_of(page, "python")
    assert blocks
    names: dict[str, object] = {}
    for _, code in blocks:
        exec(code, names)
