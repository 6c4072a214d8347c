"""Submit files whose jobs really run."""

import csv
import io
import json

import pytest


def submit(user, text):
    (user.cwd / "job.sub").write_text(text)
    cluster = user.qs("submit", "job.sub").out.strip()
    user.qs("wait", cluster)
    return cluster


def test_the_pool_works_out_numbered_names(user):
    for number in (1, 2, 3):
        (user.cwd / f"in{number:03}").write_text(f"text {number}\n")
    cluster = submit(
        user,
        """n = $(Process) + 1
        shell = cat in$INT(n,%03d) > out$INT(n,%03d); echo $INT(n)
        transfer_input_files = in$INT(n,%03d)
        output = $INT(Cluster,%05d).$INT(n,%02d)
        queue 3""",
    )
    assert (user.cwd / "out003").read_text() == "text 3\n"
    assert (user.cwd / f"{int(cluster):05}.02").read_text() == "2\n"


def test_a_name_and_an_attribute_read_back_whole_and_no_shell_sees_them(user):
    name, lab = "fit(a,b) #2", "Optics, Ltd|2"
    cluster = submit(
        user,
        f"""executable = /bin/echo
        transfer_executable = false
        batch_name = {name}
        +Lab = "{lab}"
        arguments = "'$(batch_name)' ;touch${{IFS}}made `id`"
        output = $(batch_name).out
        queue""",
    )
    assert (user.cwd / f"{name}.out").read_text() == name + " ;touch${IFS}made `id`\n"
    (ad,) = json.loads(user.qs("jobs", cluster, "--json").out)
    assert (ad["JobBatchName"], ad["Lab"]) == (name, lab)
    table = user.qs("jobs", cluster, "--csv", "--columns", "JobBatchName,Lab").out
    assert list(csv.reader(io.StringIO(table)))[1] == [name, lab]
    assert not (user.cwd / "made").exists()


def test_accents_are_shown_in_an_ascii_locale(user):
    (user.cwd / "job.sub").write_text("executable = /bin/echo\narguments = René\nqueue")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "René" in user.qs("submit", "--dry-run", "job.sub", env=locale).out


def test_threads_follow_the_request_unless_the_job_says_otherwise(user):
    text = """shell = echo $OMP_NUM_THREADS $OPENBLAS_NUM_THREADS $MKL_NUM_THREADS $GOMAXPROCS
        requirements = HasFileTransfer && MY.JobUniverse == 5
        request_cpus = 2
        environment = MKL_NUM_THREADS=5
        getenv = GOMAXPROCS
        queue"""
    job = user.submit("--wait", "-", stdin=text.encode(), env={"GOMAXPROCS": "7"})
    assert user.qs("logs", job).out == "2 2 5 7\n"


@pytest.mark.parametrize(
    "name", ["executable", "initialdir", "input", "log", "transfer_input_files", "container_image"]
)
def test_a_missing_path_is_refused_with_its_line(user, name):
    settings = {name: "no/such"} | ({} if name == "executable" else {"executable": "/bin/true"})
    text = "# first\n" + "".join(f"{key} = {value}\n" for key, value in settings.items()) + "queue"
    said = user.qs("submit", "-", stdin=text.encode(), status=2).err
    assert said.startswith("qs: <stdin>:2: ") and "no/such" in said and "fix: " in said
