"""docs/requirements.md names only tests that exist."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/requirements.md").read_text()
DEFINITIONS = {
    ".py": r"^(async )?def (?=test_){}\(",
    ".rs": r"^\s*#\[(tokio::)?test\b.*\n\s*(async )?fn {}\(",
    ".sol": r"^\s*function (?=test|invariant){}\(",
}


def exists(test):
    path, _, name = test.partition("::")
    file = ROOT / path
    return file.is_file() and bool(re.search(DEFINITIONS[file.suffix].format(re.escape(name)), file.read_text(), re.M))


def test_every_named_test_exists():
    named = re.findall(r"`([^`\s]+\.\w+::[^`]*)`", PAGE)
    assert named and len(named) == PAGE.count("::")
    assert [test for test in named if not exists(test)] == []


def test_every_row_has_a_test_or_says_why_not():
    rows = [row.split("|")[1:-1] for row in PAGE.splitlines() if row.startswith("| ")][1:]
    assert rows
    for _, requirement, tests, note in rows:
        assert "::" in tests or re.search(r"\*\*(Not built|No test)", note), requirement


@pytest.mark.parametrize(
    "test",
    [
        "tests/requirements_table/test_nothing.py::test_every_named_test_exists",
        "tests/requirements_table/test_table.py::test_every_named_test",
        "tests/requirements_table/test_table.py::exists",
        "crates/odw-protocol/tests/protocol/vectors.rs::key",
        "contracts/test/TaskTable.t.sol::setUp",
    ],
)
def test_a_missing_file_part_of_a_name_or_a_helper_is_no_test(test):
    assert not exists(test)
