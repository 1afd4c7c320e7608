from pathlib import Path

import pytest


def pytest_collection_modifyitems(items):
    """The longest test goes first, so that the other worker is not left idle at the end."""
    items.sort(key=lambda item: item.name != "test_the_commands_and_examples_run")


@pytest.fixture(scope="session")
def reference():
    """The folder of third-party reference data beside the checkout, which is not distributed."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "golden").is_dir():
        pytest.skip("the reference data in ../shared is absent")
    return folder
