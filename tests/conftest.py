import contextlib
import signal

import pytest

from tests import second_try

SERVERS = {"condor_user", "postgres", "slapd", "slurm_user"}
# Of the live tests, those that `make test` runs: one machine, and no other programs.
EVERYDAY = "crashes dependencies foreground python_api sandboxes submitting workflows"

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
    """Three fixed lanes: the order is the same in every run, and each real server starts once."""
    for item in items:
        if _needs_a_server(item) or not _is_everyday(item.path):
            item.add_marker(pytest.mark.thorough)
    if config.pluginmanager.hasplugin("xdist"):
        with_servers = {item.path for item in items if _needs_a_server(item)}
        for item in items:
            lane = "servers" if item.path in with_servers else _lane_of(item.path)
            item.add_marker(pytest.mark.xdist_group(lane))


def pytest_terminal_summary(terminalreporter, exitstatus, config):
    if config.pluginmanager.hasplugin("dsession"):  # It directs the lanes.
        stats = terminalreporter.stats
        failures = [*stats.get("failed", ()), *stats.get("error", ())]
        names = second_try.worth_trying_again(exitstatus, failures)
        (path := config.rootpath / second_try.LIST).parent.mkdir(exist_ok=True)
        path.write_text("".join(f"{name}\n" for name in names))


def _is_everyday(path):
    if path.parent.name == "live":
        return path.stem.removeprefix("test_") in EVERYDAY.split()
    return path.parent.name != "vm"


def _lane_of(path):
    if path.parent.name != "live":
        return "rest"
    return "live" if path.name < "test_pol" else "servers"  # So that the lanes end together.


def _needs_a_server(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    named = (one for one in parameters if isinstance(one, str))
    return not SERVERS.isdisjoint((*item.fixturenames, *named))
