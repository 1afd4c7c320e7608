from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference():
    """The folder of third-party reference data beside the checkout, which is not distributed."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "golden").is_dir():
        pytest.skip("the reference data in ../shared is absent")
    return folder
