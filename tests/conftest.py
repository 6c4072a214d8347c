import contextlib
import signal

import pytest

# The programs under test would inherit what a shell's & or nohup ignores, but not a handler.
signal.signal(signal.SIGINT, signal.default_int_handler)
for _number in (signal.SIGHUP, signal.SIGQUIT):
    if signal.getsignal(_number) is signal.SIG_IGN:
        signal.signal(_number, lambda number, frame: None)


@pytest.fixture(autouse=True)
def _no_system_pool(monkeypatch):
    """On a lab's machine the Python API would otherwise find the lab's pool."""
    monkeypatch.setenv("QYARD_CONFIG_DIR", "/nonexistent")


@pytest.fixture(scope="session")
def postgres():
    from tests.postgres import Postgres, need_postgres

    need_postgres()
    with contextlib.closing(Postgres()) as server:
        yield server.set_up()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Two fixed lanes: the order is the same in every run, and each shared pool starts once."""
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            is_live = item.path.parent.name == "live" or _needs_postgres(item)
            item.add_marker(pytest.mark.xdist_group("live" if is_live else "rest"))


def _needs_postgres(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return "postgres" in (*item.fixturenames, *(one for one in parameters if isinstance(one, str)))
