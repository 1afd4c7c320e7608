"""What each package may import."""

import ast
import subprocess
import sys

import pytest

FORBIDDEN = {
    "shared/mirage_shared": {"stage1_extract", "stage2_decode", "torch", "transformers", "polars", "PIL"},
    "stage1_extract": {"stage2_decode", "polars"},
    "stage2_decode": {"stage1_extract", "torch", "transformers"},
}


@pytest.mark.parametrize("package", FORBIDDEN)
def test_a_package_keeps_to_its_imports(package, pytestconfig):
    imported = set()
    for path in (pytestconfig.rootpath / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.split(".")[0])
    assert "numpy" in imported
    assert not imported & FORBIDDEN[package]


def test_a_plugin_for_both_stages_loads_with_neither_stages_libraries():
    code = (
        "import sys; from stage1_extract import condition; from stage2_decode import decoder; "
        "print(sorted({'torch', 'PIL', 'polars'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
