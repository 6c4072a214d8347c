"""What the commands about matching become, and how their mistakes are named."""

import getpass
import random

import pytest

from qyard.model.errors import InputError
from qyard.model.text import fill
from tests.formats.jobs import read, spelt_out


def job(folder, commands):
    return spelt_out(read(folder, f"executable = x\n{commands}\nqueue"))[0]


@pytest.mark.parametrize(
    ("commands", "requests", "formulas"),
    [
        (
            "+N = 3\nrequest_cpus = N\nrequest_memory = RequestCpus * 1.1",
            {"cpus": 3, "memory": 4},
            {},
        ),
        ("+N = 0.25\nrequest_gpus = MY.N", {"cpus": 1, "milligpus": 250}, {}),
        ("+Cpus = 2\nrequest_cpus = TARGET.Cpus", {"cpus": 1}, {"cpus": "TARGET.Cpus"}),
        ("request_disk = DiskUsage", {"cpus": 1}, {"disk": "DiskUsage"}),
        ("+N = time()\nrequest_fpga = MY.N % 2", {"cpus": 1}, {"fpga": "MY.N % 2"}),
    ],
)
def test_a_request_is_a_number_if_nothing_can_change_it(tmp_path, commands, requests, formulas):
    made = job(tmp_path, commands)
    assert (made.requests, made.formulas) == (requests, formulas)


def test_gpu_bounds_join_the_requirement_unless_it_reads_their_property(tmp_path):
    bounds = (
        "gpus_minimum_capability = 7.5\ngpus_minimum_memory = 2GB\ngpus_minimum_runtime = 12.1\n"
    )
    wish = "require_gpus = Capability > 8 || DriverVersion > 12\n"
    assert job(tmp_path, bounds + wish + "request_gpus = 1").attrs == {
        "GPUsMinCapability": "7.5",
        "GPUsMinMemory": "2048",
        "GPUsMinRuntime": "12010",
        "RequireGPUs": "(Capability > 8 || DriverVersion > 12) && GlobalMemoryMb >= GPUsMinMemory"
        " && MaxSupportedVersion >= GPUsMinRuntime",
    }
    (warning,) = read(tmp_path, f"executable = x\n{wish}queue").warnings
    assert "no effect without request_gpus" in warning


def test_limits_and_groups_have_htcondors_attributes(tmp_path):
    made = job(tmp_path, "concurrency_limits = XSW, Db:2 a.b\naccounting_group = g.h")
    assert made.attrs == {
        "ConcurrencyLimits": '"a.b,db:2,xsw"',
        "AcctGroup": '"g.h"',
        "AcctGroupUser": f'"{getpass.getuser()}"',
        "AccountingGroup": f'"g.h.{getpass.getuser()}"',
    }


@pytest.mark.parametrize("seed", range(20))
def test_a_reference_stays_one_piece_of_its_word(tmp_path, seed):
    rng = random.Random(seed)
    pieces = [
        "a",
        "$$(A)",
        "$$(B:x y)",
        "$$([1 + (2)])",
        "$$([f ?: 'a b'])",
        "$$(C:)",
        "-",
        "$$(A:,)",
    ]
    words = [rng.choices(pieces, k=rng.randint(1, 4)) for _ in range(rng.randint(1, 5))]
    file = read(tmp_path, f'executable = x\nargs = "{" ".join(map("".join, words))}"\nqueue')
    spec, values = file.parts[0].job, {p: f"<{n} '>" for n, p in enumerate(pieces) if "$" in p}
    assert [fill(word, {}) for word in spec.argv[1:]] == list(map("".join, words))
    filled = ["".join(values.get(piece, piece) for piece in word) for word in words]
    assert [fill(word, values) for word in spec.argv[1:]] == filled
    assert set(spec.references) == {piece for word in words for piece in word if "$" in piece}


def test_a_path_from_the_node_keeps_the_job_in_place(tmp_path):
    assert job(tmp_path, "output = $$(Name).out").transfer is None
    assert job(tmp_path, "args = $$(Name) $$(DOLLARDOLLAR)").argv[1:] == ["$$(Name)", "$$"]
    assert job(tmp_path, "args = $$(Name)").transfer.may_run_anywhere


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        ("request_memory = lots", "must be a size"),
        ('request_cpus = MY.N\n+N = "2"', "must be a whole number"),
        ("request_cpus = RequestCpus + 1", "must be a whole number"),
        ("request_memory = nosuch(MemoryUsage)", "nosuch()"),
        ("require_gpus = Capability >\nrequest_gpus = 1", "not a ClassAd expression"),
        ("concurrency_limits = a.b.c", "no list of concurrency limits"),
        ("concurrency_limits = a:many", "no list of concurrency limits"),
        ('concurrency_limits = a\nconcurrency_limits_expr = "b"', "cannot be used together"),
        ("accounting_group = two words", "is no name"),
        ("request_memory = $$(Memory)", "cannot stand in request_memory"),
        ("transfer_input_files = $$(Arch).so", "cannot stand in transfer_input_files"),
        ("environment = $$(Name)=1", "cannot stand in that place"),
        ("output = $$(Name)\nshould_transfer_files = YES", "names a file that travels"),
        ("+Where = $$(Name)", "not a ClassAd expression"),
        ("args = " + "$$([" * 2_000, "more than 1,000 times"),
        ("args = $$(no name)", "names no attribute"),
        ("args = $$([1 +])", "not a ClassAd expression"),
        ("args = " + " ".join(f"$$(A{n})" for n in range(101)), "more than 100"),
    ],
    ids=lambda value: value[:30],
)
def test_mistakes_are_named_with_their_line(tmp_path, commands, message):
    with pytest.raises(InputError) as caught:
        job(tmp_path, commands)
    assert message in caught.value.cause and caught.value.where == "job.sub:2"
