import pytest

from stage2_decode.decoders import registry


@pytest.fixture(autouse=True)
def _only_this_tests_decoders(monkeypatch):
    """A comparison of all decoders must not see those that another test registered."""
    registry.find_decoder("plain")
    built_in = {
        name: d for name, d in registry._REGISTERED.items() if d.function.__module__ == registry._BUILT_IN
    }
    monkeypatch.setattr(registry, "_REGISTERED", built_in)
