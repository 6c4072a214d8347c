import pytest

from qyard.host.config_file import read_config
from qyard.manager.settings import TEMPLATE, Limits, ManagerSettings
from qyard.model.errors import InputError
from qyard.scheduling.rules import Rules, Terms


def rules(tmp_path, text):
    (path := tmp_path / "qm.toml").write_text(text)
    return read_config(str(path), ManagerSettings).rules


def test_the_template_states_the_defaults_and_its_examples_are_valid(tmp_path):
    text = TEMPLATE.format(listen="localhost:1", port=1)
    assert rules(tmp_path, text) == Rules()
    examples = [line[2:] for line in text.splitlines() if " = " in line[2:] or "# [" in line]
    found = rules(tmp_path, "\n".join(examples[1:]))
    assert found.resources == {"matlab": 10}
    assert found.half_life_ms == Rules().half_life_ms


def test_a_users_own_terms_lie_over_everyones(tmp_path):
    found = rules(tmp_path, '[users."*"]\nmax_cpus = 8\nweight = 2\n[users.ann]\nweight = "3"')
    assert found.terms_of("ann") == Terms(weight=3, max_cpus=8)
    assert found.terms_of("bob") == Terms(weight=2, max_cpus=8)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "[users.ann]\nweight = 1\n[users.bob]\nwieght = 2",
            r"qm.toml:4: users.bob.wieght.*\n.*weight",
        ),
        ("[users.ann]\nweight = 0", "the weight of ann must be from"),
        ("[users.ann]\nweight = nan", "the weight of ann must be from"),
        ("[users.ann]\nmax_running = -1", "max_running of ann"),
        ('[users.ann]\nmembers = ["bob"]', "users.ann.members is not a setting"),
        ('[groups.a]\nmembers = "x"', "qm.toml:2: groups.a.members: Expected `array`"),
        ('[users.a]\nweight = 1\n[users.b]\nweight = "x"', "qm.toml:4: users.b.weight: Expected"),
        ('[spool]\nquota = 1\ncalculate = ["sha1"]', "qm.toml:3: spool.calculate: qs cannot"),
        ('[spool]\ncompare = ["md5"]', "executable_chksum_md5"),
        ("[resources]\ncpus = 4", "belongs to each node"),
        ('[resources]\n"my licence" = 4', "cannot name"),
        ("[resources]\nmatlab = 1\nMatlab = 2", "Matlab is given twice"),
        ('[groups."*"]\nmax_cpus = 2', "does not stand for all groups"),
        ('[groups.a]\nmembers = ["*"]', "does not stand for all groups"),
        ("half_life = 0", "below the least allowed"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        rules(tmp_path, text)


def test_a_users_limits_lie_over_everyones_and_the_spools(tmp_path):
    text = '[spool]\nquota = "2M"\n[users."*"]\nmax_queued = 5\n'
    text += '[users.ann]\nmax_queued = 0\nquota = "1M"'
    (path := tmp_path / "qm.toml").write_text(text)
    settings = read_config(str(path), ManagerSettings)
    assert settings.limits_of("ann") == Limits(max_queued=0, quota_bytes=1 << 20)
    assert settings.limits_of("bob") == Limits(max_queued=5, quota_bytes=2 << 20)


@pytest.mark.parametrize(
    "text",
    [
        '[access]\nadmins = "ann"',
        '[access]\nadmins = ["*"]',
        '[access]\nbanned = ["ann, bob"]',
        '[access]\nlogin_lasts = "soon"',
        "[users.ann]\nmax_connections = 0",
        "[users.ann]\nmax_queued = -1",
        '[users.ann]\nquota = "lots"',
        "[groups.physics]\nmax_queued = 1",
    ],
)
def test_a_mistake_about_access_is_refused_at_its_line(tmp_path, text):
    with pytest.raises(InputError, match=r"qm\.toml:2: "):
        rules(tmp_path, text)
