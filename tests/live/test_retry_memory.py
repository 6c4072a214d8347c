"""Jobs that run out of memory, and start again with more."""

import json
import sys

from tests.live.rig import hog, kill_and_wait, until


def test_only_the_job_that_ran_out_grows_and_waits_for_a_node_with_room(lab):
    lab.join("small", "--memory", "100M")
    (lab.cwd / "job.sub").write_text(
        f"executable = {sys.executable}\narguments = $(Item).py\n"
        "request_memory = 48\nretry_request_memory = 64, 400\nqueue in modest greedy"
    )
    (lab.cwd / "modest.py").write_text(hog(1, fits_at_start=1))
    (lab.cwd / "greedy.py").write_text(hog(150, fits_at_start=3))
    cluster = lab.submit("job.sub")
    until(lambda: lab.job(f"{cluster}.1")["RequestMemory"] == 400)
    why = lab.qs("why", f"{cluster}.1").out
    assert "ran out of memory" in why and "TARGET.Memory >= 400" in why

    kill_and_wait(lab.qm.pid)
    lab.serve()
    lab.join("large", "--memory", "1G")
    lab.qs("wait", cluster)
    modest, greedy = lab.jobs(cluster)
    assert (modest["RequestMemory"], modest["NumJobStarts"]) == (48, 1)
    assert (greedy["RequestMemory"], greedy["NumJobStarts"]) == (400, 3)
    assert (greedy["LastRemoteHost"], greedy["RetryRequestMemory"]) == ("large", [64, 400])


def test_it_fails_after_the_last_size_and_its_retries(user):
    options = ("--memory", "40M", "--retry-memory", "50M", "--retries", "1")
    job = user.submit(*options, "--", sys.executable, "-c", hog(200))
    user.qs("wait", job, status=1)
    ad = user.job(job)
    assert (ad["FailureCause"], ad["RequestMemory"], ad["NumJobStarts"]) == ("memory", 50, 3)
    assert "--memory SIZE" in user.qs("why", job).out


def test_other_failures_bring_no_more_memory(user):
    user.qs("run", "--memory", "40M", "--retry-memory", "1G", "sh", "-c", "kill -9 $$", status=137)
    assert (user.job("last")["RequestMemory"], user.job("last")["NumJobStarts"]) == (40, 1)


def test_from_python(user):
    command = [sys.executable, "-c", hog(100, fits_at_start=2)]
    script = f"""if True:
        import qyard
        batch = qyard.connect().submit({command}, memory=40, retry_memory=["300M", 600])
        batch.wait()"""
    user.run(sys.executable, "-c", script)
    assert (user.job("last")["JobState"], user.job("last")["RequestMemory"]) == ("done", 300)


def test_sizes_that_cannot_help_are_pointed_out(user):
    def dry(*options, status=0):
        return user.qs("submit", "--dry-run", "--json", *options, "--", "true", status=status)

    sound = dry("--memory", "1G", "--retry-memory", "2G, 4096")
    assert (json.loads(sound.out)[0]["RetryRequestMemory"], sound.err) == ([2048, 4096], "")
    assert "asks for no memory" in dry("--retry-memory", "2G").err
    assert "no size to retry with is larger" in dry("--memory", "2G", "--retry-memory", "2G").err
    assert "must rise" in dry("--memory", "1G", "--retry-memory", "4G,2G", status=2).err
    assert "not a size" in dry("--memory", "1G", "--retry-memory", "lots", status=2).err
