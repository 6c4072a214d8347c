import pytest


@pytest.fixture(autouse=True)
def _no_system_pool(monkeypatch):
    """On a lab's machine the Python API would otherwise find the lab's pool."""
    monkeypatch.setenv("QYARD_CONFIG_DIR", "/nonexistent")
