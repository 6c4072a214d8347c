import contextlib
import gc
import signal
from collections import defaultdict

import pytest

from tests import second_try

SERVERS = {"condor_user", "postgres", "slapd", "slurm_user"}
OF_ROOT = {"accounts", "network", "yard"}
# Of the live tests, those that `make test` runs: one machine, and no other programs.
EVERYDAY = "crashes dependencies foreground python_api sandboxes submitting workflows"
# Of a test that has a parameter named `seed`, it runs the first few seeds.
EVERYDAY_SHARE_OF_SEEDS = 1 / 4

# At Python's usual pace, the collector takes an eighth of the tests' time.
gc.set_threshold(20_000)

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


def pytest_ignore_collect(collection_path, config):
    """Each worker would take seconds over files of which it then runs nothing."""
    is_file = collection_path.suffix == ".py"
    is_left_out = config.option.markexpr == "not thorough" and not _is_everyday(collection_path)
    return (is_file and is_left_out) or None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Three fixed lanes: the order is the same in every run, and each real server starts once."""
    later_seeds = set(_with_later_seeds(items))
    for item in items:
        if item in later_seeds or _needs(item, SERVERS | OF_ROOT) or not _is_everyday(item.path):
            item.add_marker(pytest.mark.thorough)
    if config.pluginmanager.hasplugin("xdist"):
        with_servers = {item.path for item in items if _needs(item, SERVERS)}
        for item in items:
            lane = "servers" if item.path in with_servers else _lane_of(item.path)
            item.add_marker(pytest.mark.xdist_group(lane))


def pytest_collection_finish():
    gc.freeze()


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
    if path.parent.name == "fuzz":
        return path.stem.removeprefix("test_") not in ("http", "managers", "nodes")  # Real daemons.
    return path.parent.name != "vm"


def _lane_of(path):
    if path.parent.name != "live":
        return "rest"
    return "live" if path.name < "test_pol" else "servers"  # So that the lanes end together.


def _with_later_seeds(items):
    by_test = defaultdict(list)
    for item in items:
        if "seed" in _parameters(item):
            by_test[item.path, item.originalname].append(item)
    for cases in by_test.values():
        seeds = list(dict.fromkeys(_parameters(item)["seed"] for item in cases))
        first = seeds[: max(1, int(len(seeds) * EVERYDAY_SHARE_OF_SEEDS))]
        yield from (item for item in cases if _parameters(item)["seed"] not in first)


def _needs(item, fixtures):
    named = (one for one in _parameters(item).values() if isinstance(one, str))
    return not fixtures.isdisjoint((*item.fixturenames, *named))


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}
