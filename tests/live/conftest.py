import contextlib

import pytest

from tests.live import slurm_pool
from tests.live.accounts import Accounts, need_accounts
from tests.live.campus import Campus
from tests.live.condor_pool import RELEASE, CondorPool, need_condor
from tests.live.keyboard import Keyboard
from tests.live.network import Network, need_namespaces
from tests.live.rig import Gate, Lab, User
from tests.live.slapd import SUFFIXES, Slapd, need_slapd


@pytest.fixture(scope="session")
def _shared_user(tmp_path_factory):
    with contextlib.closing(User(tmp_path_factory.mktemp("shared"))) as user:
        user.qs("pool", "start", "--cpus", "2")
        yield user


@pytest.fixture
def user(_shared_user, tmp_path):
    """A personal pool of two slots that many tests share, with nothing live in it."""
    _shared_user.cwd = tmp_path
    yield _shared_user
    _shared_user.end_started()
    _shared_user.qs("cancel", "--where", "true")


@pytest.fixture
def newcomer(tmp_path):
    """A user who has no pool yet."""
    with contextlib.closing(User(tmp_path)) as user:
        yield user


@pytest.fixture
def make_lab(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(contextlib.closing(Lab(tmp_path, **options)))


@pytest.fixture
def lab(make_lab):
    return make_lab()


@pytest.fixture(scope="session")
def _shared_lab(tmp_path_factory):
    with contextlib.closing(Lab(tmp_path_factory.mktemp("lab"))) as lab:
        lab.join("node")
        yield lab


@pytest.fixture
def shared_lab(_shared_lab, tmp_path):
    """A pool with one node that many tests share, with the default settings and nothing live."""
    _shared_lab.cwd = tmp_path
    yield _shared_lab
    _shared_lab.qs("cancel", "--where", "true")
    _shared_lab.reload()


@pytest.fixture
def gate(tmp_path):
    made = Gate(tmp_path)
    yield made
    made.open()


@pytest.fixture
def network():
    need_namespaces()
    with contextlib.closing(Network()) as made:
        yield made


@pytest.fixture(scope="session")
def accounts():
    need_accounts()
    with contextlib.closing(Accounts()) as made:
        yield made


@pytest.fixture(scope="session")
def _shared_campus(accounts):
    with contextlib.closing(Campus(accounts)) as campus:
        campus.share("node", cpus=4)
        yield campus


@pytest.fixture
def campus(_shared_campus):
    """A pool that many tests share, with one node that runs jobs as their owners."""
    yield _shared_campus
    _shared_campus.tidy()


@pytest.fixture
def at_terminal():
    with contextlib.ExitStack() as stack:
        yield lambda *words: stack.enter_context(contextlib.closing(Keyboard(*words)))


@pytest.fixture
def own_campus(accounts):
    """One without a node, for a test that would spoil the shared one."""
    with contextlib.closing(Campus(accounts)) as campus:
        yield campus


@pytest.fixture(scope="module")
def tool_user(tmp_path_factory):
    """With the look-alikes on PATH, and a network of its own: the tools listen for workers."""
    need_namespaces()
    with contextlib.closing(Network()) as network:
        root = tmp_path_factory.mktemp("tools")
        with contextlib.closing(User(root, network.host().prefix)) as made:
            made.qs("pool", "start", "--cpus", "2")
            made.env["PATH"] = f"{made.qs('compat-path').out.strip()}:{made.env['PATH']}"
            yield made


@pytest.fixture(scope="session")
def condor_user(accounts):
    """An ordinary user with a network of her own, and a real HTCondor pool in it."""
    need_condor()
    need_namespaces()
    accounts.expose(RELEASE)
    with contextlib.closing(Network()) as network, contextlib.closing(accounts.user("ada")) as ada:
        ada.prefix[:0] = network.host().prefix
        with contextlib.closing(CondorPool(ada)):
            yield ada


@pytest.fixture(scope="session")
def _shared_slapd(tmp_path_factory):
    need_slapd()
    with contextlib.closing(Slapd(tmp_path_factory.mktemp("ldap"))) as server:
        yield server.start()


@pytest.fixture
def slapd(_shared_slapd):
    """A real LDAP server that many tests share, with nothing in it."""
    yield _shared_slapd
    for suffix in SUFFIXES:
        _shared_slapd.clear(suffix)


@pytest.fixture(scope="session")
def slurm_user(accounts):
    """An ordinary user with a network of her own, and a real Slurm cluster in it."""
    with slurm_pool.slurm_user(accounts) as ada:
        yield ada
