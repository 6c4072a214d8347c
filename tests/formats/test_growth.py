"""retry_request_memory and its kin."""

import random

import pytest

from qyard.model.errors import InputError
from tests.formats.jobs import read

HEAD = "executable = x\nrequest_memory = 1G\n"
INCREASE, MAX = "retry_request_memory_increase", "retry_request_memory_max"


@pytest.mark.parametrize(
    ("lines", "sizes"),
    [
        ("retry_request_memory = 2 GB", (2048,)),
        ("RetryRequestMemory = 2000,4G , 1.5 T,", (2000, 4096, 1536 << 10)),
        ("retry_request_memory = RequestMemory * 4", (4096,)),
        ("retry_request_memory = 2G, max({RequestMemory, MemoryUsage}) * 1.5", (2048, 3072)),
        ("request_memory = 1G, 2G, 3G\nretry_request_memory = 9G", (2048, 3072)),
        (f"{INCREASE} = 2G\n{MAX} = 6G", (3072, 5120, 6144)),
        (f"{INCREASE} = RequestMemory * 2\n{MAX} = 8G", (2048, 4096, 8192)),
        (f"{INCREASE} = 2 * 1024\n{MAX} = RequestMemory * 4", (3072, 4096)),
        (f"{INCREASE} = 500", (1524,)),
        (f"{MAX} = 4G", (4096,)),
        (f"{INCREASE} = 1G\nretry_request_memory = 5G", (5120,)),
        ("retry_request_memory =", ()),
    ],
)
def test_the_sizes(tmp_path, lines, sizes):
    (part,) = read(tmp_path, f"{HEAD}{lines}\nqueue 3").parts
    assert (part.job.requests["memory"], part.job.retry_memory) == (1024, sizes)


def test_sizes_can_differ_by_item(tmp_path):
    file = read(tmp_path, f"{HEAD}retry_request_memory = $(n)G\nqueue n in 2 3")
    assert [part.job.retry_memory for part in file.parts] == [(2048,), (3072,)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("retry_request_memory = 4G, 2G", "must rise"),
        ("retry_request_memory = 4G, RequestMemory - 1", "must rise"),
        ("retry_request_memory = 0", "must rise"),
        ("retry_request_memory = 4G 8G", "is not a size"),
        ("retry_request_memory = lots", "reads lots"),
        ('retry_request_memory = "4G"', "is no size"),
        (f"{INCREASE} = RequestMemory", "does not increase"),
        (f"{INCREASE} = 1G, 2G", "takes one size"),
        (f"{INCREASE} = 1\n{MAX} = 1T", "more than 100 retries"),
        (f"{INCREASE} = 1G\nrequest_memory =", "no request to start from"),
    ],
)
def test_mistakes_are_refused_at_their_line(tmp_path, line, cause):
    with pytest.raises(InputError, match=cause) as caught:
        read(tmp_path, f"{HEAD}{line}\nqueue")
    assert caught.value.where == "job.sub:3" and caught.value.fix


@pytest.mark.parametrize("seed", range(20))
def test_an_increase_rises_evenly_to_its_maximum(tmp_path, seed):
    rng = random.Random(seed)
    step, most = rng.randint(100, 5000), rng.randint(1025, 10_000)
    (part,) = read(tmp_path, f"{HEAD}{INCREASE} = {step}\n{MAX} = {most}\nqueue").parts
    assert part.job.retry_memory == (*range(1024 + step, most, step), most)
