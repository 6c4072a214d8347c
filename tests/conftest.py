import signal

import pytest

# In the background a shell ignores Ctrl-C, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _no_system_pool(monkeypatch):
    """On a lab's machine the Python API would otherwise find the lab's pool."""
    monkeypatch.setenv("QYARD_CONFIG_DIR", "/nonexistent")
