"""Tests and scripts share `dev/support`, and none of the three reaches into the other two."""

import ast

import pytest
from support.jobs import ROOT


def imports(file):
    """The top-level names of the modules that a file imports."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


@pytest.mark.parametrize(
    ("importer", "forbidden"),
    [
        ("tests", "scripts"),
        ("scripts", "tests"),
        ("dev", "tests"),
        ("dev", "scripts"),
        ("spmdcache", "dev"),
    ],
)
def test_a_folder_imports_no_module_of_another(importer, forbidden):
    modules = {forbidden, *(file.stem for file in (ROOT / forbidden).rglob("*.py"))}
    modules |= {file.parent.name for file in (ROOT / forbidden).rglob("__init__.py")}
    found = [
        f"{file.relative_to(ROOT)} imports {name}"
        for file in (ROOT / importer).rglob("*.py")
        for name in modules.intersection(imports(file))
    ]
    assert found == []


def test_no_script_changes_the_module_path():
    files = [*(ROOT / "scripts").rglob("*.py"), *(ROOT / "dev").rglob("*.py")]
    assert [file.name for file in files if "sys.path" in file.read_text()] == []
