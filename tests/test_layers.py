"""Each folder includes only what the manual's tables of folders let it use."""

import pathlib
import re

import pytest

ROOT = pathlib.Path(__file__).parents[1]


def read_table(page):
    """For each folder, those that its row names."""
    rows = re.findall(r"(?m)^\| `(\w+)` \|[^|]*\|([^|]*)\|", (ROOT / "docs" / page).read_text())
    return {folder: set(re.findall(r"`(\w+)`", uses)) for folder, uses in rows}


def reachable(table, folder):
    found = list(table[folder])
    for each in found:
        found += table[each].difference(found)
    return set(found)


@pytest.mark.parametrize(
    ("page", "prefix", "circle"),
    [("architecture.md", "", set()), ("capture.md", "capture/", {"interpreter", "model"})],
)
def test_dependencies_run_one_way(page, prefix, circle):
    table, top = read_table(page), ROOT / "src" / prefix
    assert set(table) == {header.parent.name for header in top.glob("*/*.h")}
    assert {folder for folder in table if folder in reachable(table, folder)} == circle
    strays = [
        f"{source.relative_to(ROOT)} includes {header}"
        for folder in table
        for source in (top / folder).rglob("*.[ch]")
        for header in re.findall(rf'#include "{prefix}(.*)"', source.read_text())
        if header.partition("/")[0] not in {folder, "stator.h", *reachable(table, folder)}
    ]
    assert not strays
