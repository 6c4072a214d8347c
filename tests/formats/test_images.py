"""The commands that name a container."""

import pytest

from tests.formats.jobs import read


@pytest.mark.parametrize(
    ("line", "image"),
    [
        ("container_image = ./a.sif", "./a.sif"),
        ("container_image = oras://example.org/a:1", "oras://example.org/a:1"),
        ("docker_image = debian:12", "docker://debian:12"),
        ("docker_image = docker://debian:12", "docker://debian:12"),
        ('+SingularityImage = "/cvmfs/a"', "/cvmfs/a"),
        ("container_image = $(Process).sif", ("", "proc", ".sif")),
    ],
)
def test_the_image(tmp_path, line, image):
    file = read(tmp_path, f"executable = x\n{line}\nqueue 2")
    assert (file.parts[0].job.image, file.parts[0].job.attrs, file.warnings) == (image, {}, ())


@pytest.mark.parametrize(
    ("lines", "travels"),
    [
        ("executable = x", True),
        ("executable = /x", False),
        ("executable = /x\ntransfer_executable = true", True),
        ("executable = /bin/sh", False),
        (f"executable = {__file__}", not __file__.startswith(("/usr/", "/opt/"))),
        ("shell = ls", False),
        ("", False),
    ],
)
def test_whose_program_it_is(tmp_path, lines, travels):
    file = read(tmp_path, f"container_image = a\ntransfer_container = false\n{lines}\nqueue")
    assert (file.parts[0].job.transfer.program, file.parts[0].job.transfer.image) == (
        travels,
        False,
    )
