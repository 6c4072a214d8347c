"""Jobs with an image, under the real Apptainer."""

import contextlib
import json
import os
import shutil
import signal
import sys

import pytest

from tests.live import images
from tests.live.campus import Campus
from tests.live.nvidia_smi import UUIDS, NvidiaSmi
from tests.live.rig import Lab, is_alive, lines, pid_in, until


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return images.make_directory(tmp_path_factory.mktemp("image") / "root")


@pytest.fixture(scope="module")
def sif(image):
    if not os.access("/dev/fuse", os.W_OK):  # Nothing that CI could install would help.
        pytest.skip("needs /dev/fuse, to mount SIF images")
    return images.make_sif(image, image.parent / "tiny.sif")


@pytest.fixture(scope="module")
def _harbour(tmp_path_factory, image):
    root = tmp_path_factory.mktemp("harbour")
    with contextlib.closing(Lab(root)) as lab:
        lab.env |= images.with_apptainer(lab) | {"APPTAINER_CACHEDIR": str(root / "cache")}
        lab.join("node", env=NvidiaSmi(root / "smi").environment(lab))
        yield lab


@pytest.fixture
def lab(_harbour, tmp_path):
    _harbour.cwd = tmp_path
    yield _harbour
    _harbour.qs("cancel", "--where", "true")


def inside(lab, image, script, *options, **keywords):
    return lab.qs("run", "--image", image, *options, "--", "sh", "-c", script, **keywords)


def failure(lab, *words):
    lab.qs("wait", job := lab.submit(*words), status=1)
    return lab.job(job)["FailureCause"], lab.job(job)["FailureMessage"]


def test_it_has_the_images_files_and_its_own_directory_and_streams(lab, image):
    (cwd := lab.cwd / 'a, "b":c').mkdir()
    script = "cat /etc/whose - | tee made; pwd; echo oops >&2; exit 255"
    done = inside(lab, image, script, "--cwd", cwd, stdin=b"in\0\n", status=255)
    assert (done.out, done.err) == (f"the image's\nin\0\n{cwd}\n", "oops\n")
    assert (cwd / "made").exists() and lab.job("last")["FailureCause"] == "exit"
    assert lab.job("last")["ContainerImage"] == str(image)
    assert lab.nodes()["node"]["HasApptainer"] is True


def test_arguments_and_variables_arrive_as_they_are(lab, image):
    odd = "$(id) `id` \"a\" 'b', \\n\nc é\udcff%s\r\\\n\t"
    script = 'printf "%s|" "$1" "$A" "$B" "$C" "$HOME" "$QYARD_NODE"; touch "$QYARD_SCRATCH/x"'
    words = ("--image", image, "--disk", "1M", "--env", f"B={odd}", "sh", "-c", script, "sh", odd)
    done = lab.qs("run", *words, env={"A": "inherited", "C": odd, "HOME": str(lab.cwd)})
    assert done.out.split("|")[:-1] == [odd, "image", odd, odd, str(lab.cwd), "node"]
    inside(lab, image, "exit $((${#LONG} / 1000))", "--env", "LONG=" + "x" * 99_000, status=99)


def test_a_sandbox_carries_the_image_and_the_files(lab, sif):
    shutil.copy(sif, lab.cwd / "mine.sif")
    (lab.cwd / "in").write_text("carried\n")
    script = "cat in /etc/whose > $TMPDIR/t; cp $TMPDIR/t out; only-here"
    words = ("--hold", "--image", "mine.sif", "--input", "in", "--", "/bin/sh", "-c", script)
    job = lab.submit(*words)
    (lab.cwd / "mine.sif").unlink()
    lab.qs("release", job)
    lab.qs("wait", job)
    assert sorted(path.name for path in lab.cwd.iterdir()) == ["in", "out"]
    assert lines(lab.cwd / "out") == ["carried", "the image's"]


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_a_submit_files_program_is_the_users_unless_its_path_is_absolute(lab, image, transfer):
    (lab.cwd / "mine").write_text("#!/bin/sh\ncat /etc/whose\n")
    (lab.cwd / "mine").chmod(0o755)
    (lab.cwd / "job.sub").write_text(
        f"universe = container\ncontainer_image = {image}\nshould_transfer_files = {transfer}\n"
        "executable = mine\nqueue\nexecutable = /bin/only-here\nqueue"
    )
    lab.qs("wait", job := lab.submit("job.sub"))
    assert [lab.qs("logs", f"{job}.{n}").out for n in (0, 1)] == ["the image's\n", "only here\n"]


def test_a_docker_image_is_pulled_and_runs_its_own_command(lab, image, sif):
    with contextlib.closing(images.Registry(image)) as registry:
        head = "universe = docker\ngetenv = APPTAINER_*\nenvironment = APPTAINER_NOHTTPS=1\n"
        (lab.cwd / "job.sub").write_text(
            f"{head}docker_image = {registry.host}/$(name)\narguments = now\nqueue"
        )
        lab.qs("wait", job := lab.submit("job.sub", "name=tiny:1"))
        assert lab.qs("logs", job).out == "only here now\n"
        cause, message = failure(lab, "job.sub", "name=absent:1")
        assert cause == "start" and f"docker://{registry.host}/absent:1" in message


def test_what_keeps_it_from_starting_is_named(lab, image):
    assert "does not exist" in lab.qs("run", "--image", "no.sif", "true", status=2).err
    (lab.cwd / "bad.sif").write_text("not an image\n" * 999)
    for words, reason in (
        (("--image", "file:///no.sif", "--", "true"), "cannot use the image /no.sif: No such file"),
        (("--image", "bad.sif", "--", "true"), "image format not recognized"),
        (("--image", image, "--", "python3"), "python3: no such program in the image"),
        (("--image", image, "--", sys.executable + "x"), "no such program in the image"),
    ):
        cause, message = failure(lab, *words)
        assert cause == "start" and reason in message
    assert "not recognized" in lab.qs("run", "--image", "bad.sif", "true", status=127).err


def test_a_signal_arrives_once_and_the_image_outlasts_the_warning(lab, sif):
    program = "echo ready; while :; do sleep 0.05 & wait; done"
    traps = "trap 'echo INT; sleep 0.3' INT; trap 'sleep 0.3; cat /etc/whose > last; exit' TERM"
    run = lab.start("qs", "run", "--image", sif, "sh", "-c", f"{traps}; {program}")
    assert run.stdout.readline() == b"ready\n"
    run.send_signal(signal.SIGINT)
    assert run.stdout.readline() == b"INT\n"
    lab.qs("suspend", "last")
    until(lambda: lab.states("last") == ["suspended"])
    lab.qs("resume", "last")
    until(lambda: lab.states("last") == ["running"])
    lab.qs("cancel", "last")
    assert until(lambda: lines(lab.cwd / "last")) == ["the image's"]
    assert b"INT" not in run.communicate()[0]


def test_it_ends_as_any_job_does(lab, image):
    inside(lab, image, "setsid sleep 300 & echo $! > pid; kill -USR1 $$", status=138)
    assert lab.job("last")["ExitSignal"] == 10 and not is_alive(pid_in(lab.cwd / "pid"))
    hog = "dd if=/dev/zero bs=300M count=1 | sleep 300"
    assert failure(lab, "--memory", "80M", "--image", image, "--", "sh", "-c", hog)[0] == "memory"


def test_only_a_job_with_gpus_gets_the_driver(lab, image):
    script = "echo ${CUDA_VISIBLE_DEVICES-all} $LD_LIBRARY_PATH; ls /usr/bin/nvidia-smi 2>&-; :"
    gpu, *tools = inside(lab, image, script, "--gpus", 1).out.split()
    assert gpu in UUIDS and tools == ["/.singularity.d/libs", "/usr/bin/nvidia-smi"]
    assert inside(lab, image, script).out == "\n"


def test_without_apptainer_it_waits_and_is_told_why(make_lab, tmp_path):
    lab = make_lab()
    (empty := tmp_path / "bin").mkdir()
    lab.join("bare", env={"PATH": f"{os.path.dirname(sys.executable)}:{empty}"})
    done = lab.qs("submit", "--image", empty, "--require", "false || true", "--", "true")
    assert "no Apptainer for its image" in done.err
    (told,) = json.loads(lab.qs("why", "--json", "last").out)
    assert "needs Apptainer" in told["change"]["steps"][0] and not told["change"]["edit"]


def test_on_a_shared_node_it_is_its_owner_in_its_cgroups(accounts):
    image = images.make_directory(accounts.directory() / "root")
    with contextlib.closing(Campus(accounts)) as campus:
        campus.share("node", env=images.with_apptainer(campus))
        ada, script = campus.member("ada"), "id -u; touch ~/made; cat /proc/self/cgroup"
        uid, *groups = inside(ada, image, script, "--memory", "200M").out.split()
        assert uid == "61001" and (accounts.home("ada") / "made").stat().st_uid == 61001
        assert any(f"{ada.job('last')['ClusterId']}.0-" in group for group in groups)


def test_a_terminal_and_exec_reach_into_the_container(lab, sif, at_terminal):
    script = "cat /etc/whose > /dev/tty; echo pid=$$; read line; exit $line"
    keys = at_terminal(
        lab, "qs", "run", "--pty", "--image", sif, "--env", "B=b", "sh", "-c", script
    )
    pid = int(keys.expect(r"the image's\r\npid=(\d+)\s")[1])
    until(lambda: lab.states("last") == ["running"])
    done = lab.qs("exec", "last", "sh", "-c", f"only-here $A $B $PWD; kill -0 {pid}")
    assert done.out == f"only here image b {lab.cwd}\n"
    assert "in the image" in lab.qs("exec", "last", "python3", status=127).err
    keys.type("\x1a")
    keys.expect(r"\^Z")
    keys.type("5\r")
    assert keys.finish() == 5
