"""qd.toml and the output of probes, as admins write them."""

import signal

import msgspec
import pytest

from qyard.classad import Ad
from qyard.model.errors import InputError
from qyard.node.command import CommandError
from qyard.node.probes import read_output
from qyard.node.settings import read_settings


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "qd.toml").write_text(text)
        return read_settings(str(tmp_path / "qd.toml"), {}, {})

    return read


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("contnue = true", "did you mean continue?"),
        ("continue = 'KeyboardIdle >'", "Continue is not a ClassAd expression"),
        ("evict = 'tooHot()'", "calls tooHot()"),
        ("warning_signal = 'SIGUSR'", "did you mean SIGUSR"),
        ("warning_signal = 'STOP'", "not a signal that can warn"),
        ("gpus = ['a100']", "nvidia-smi -L"),
        ("gpus = -1", "from 0 to 256"),
        ("environments = ['root, geant4']", "give each its own string"),
        ("check_period = 0", "below the least allowed"),
        ("[attrs]\nGPUs = 2", "set gpus"),
        ("[probes]\ncommand = 'date'", "a table of its own"),
        ("[probes.a]\ncomand = 'date'", "did you mean command?"),
        ("[probes.a]\nperiod = '1m'", "a has no command"),
        ("[probes.a]\ncommand = []", "its command is empty"),
        ("[probes.a]\ncommand = 'date'\nperiod = 'often'", "a: 'often' is not a time"),
    ],
)
def test_a_bad_setting_is_named_with_its_line(read, text, message):
    with pytest.raises(InputError) as caught:
        read(f"cpus = 1\n{text}\n")
    assert message in str(caught.value)
    assert caught.value.where.endswith(("qd.toml:2", f"qd.toml:{1 + len(text.splitlines())}"))


@pytest.mark.parametrize("spelling", ["'SIGUSR1'", "'usr1'", int(signal.SIGUSR1)])
def test_a_signal_has_several_spellings(read, spelling):
    assert read(f"warning_signal = {spelling}").warning_signal_number == signal.SIGUSR1


def test_the_policy_goes_into_the_ad(read):
    text = "suspend = 'Hot'\ncontinue = '!Hot'\nevict = false\nrank_preempts = false"
    policy = {name: str(value) for name, value in read(text).declared_attributes.items()}
    expected = {"Suspend": "Hot", "Continue": "!Hot", "Evict": "False", "RankPreempts": "False"}
    assert policy == expected | {"Requirements": "True"}


def test_gpus_counted_among_the_resources_become_single_ones(read):
    settings = read("[resources]\nGPUs = 2\nfpga = 1")
    assert (settings.declared_gpus, settings.declared_resources) == (2, {"fpga": 1})


@pytest.mark.parametrize(
    "output",
    [
        b'# sensors\nHeat = 41\n\nRoom="b2"\n-\n',
        b'\xef\xbb\xbfHeat\xc2\xa0= 41\r\nRoom = "b2"',
        b'[Heat = 41; Room = "b2"]',
        b'{"Heat": 41, "Room": "b2"}',
    ],
)
def test_a_probe_may_write_any_form_of_ad(output):
    assert read_output(output, ()) == {"Heat": 41, "Room": "b2"}


@pytest.mark.parametrize(
    "output", [b"all is well", b"A = 1\0", b"A = ", b"Requirements = true", b"FPGA = 9", b"A = f()"]
)
def test_a_probe_may_write_nothing_else(output):
    with pytest.raises(CommandError):
        read_output(output, {"fpga"})


@pytest.mark.parametrize("output", [b'A = "\xff"', rb'[A = "\377"]', rb'{"A": "\udcff"}'])
def test_a_probes_stray_bytes_can_be_sent(output):
    assert b"A" in msgspec.msgpack.encode(str(Ad(read_output(output, ()))))
