import signal

import pytest

# In the background a shell ignores Ctrl-C, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _no_system_pool(monkeypatch):
    """On a lab's machine the Python API would otherwise find the lab's pool."""
    monkeypatch.setenv("QYARD_CONFIG_DIR", "/nonexistent")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Two fixed lanes: the order is the same in every run, and each shared pool starts once."""
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            is_live = item.path.parent.name == "live"
            item.add_marker(pytest.mark.xdist_group("live" if is_live else "rest"))
