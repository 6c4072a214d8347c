"""qs logs of whole arrays."""

import os

from qyard.client.job_output import job_output
from qyard.client.queue import open_queue
from qyard.model.limits import MAX_SHORT_OUTPUTS


def test_a_file_that_is_gone_keeps_back_no_other_output(user):
    cluster = user.submit("--wait", "--array", "1-5", "--stdout", "{}.out", "--", "echo", "{}")
    for number in (2, 4):
        (user.cwd / f"{number}.out").unlink()
    done = user.qs("logs", cluster, status=1)
    assert done.out == "1\n3\n5\n"
    assert "2.out" in done.err and "of 2 jobs in all" in done.err


def test_short_outputs_come_in_order_around_a_long_one_in_a_few_requests(user, monkeypatch):
    count = MAX_SHORT_OUTPUTS + 10
    script = r"printf '\377{}\n'; echo e{} >&2; [ {} != 7 ] || seq 9999"
    cluster = user.sh(script, "--wait", "--array", f"1-{count}")
    texts = [b"\xff%d\n" % number for number in range(1, count + 1)]
    texts[6] += b"".join(b"%d\n" % number for number in range(1, 10_000))
    queue, routes = open_queue(os.fspath(user.home)), []
    fetch = queue.connection.fetch
    monkeypatch.setattr(
        queue.connection, "fetch", lambda route, *rest: routes.append(route) or fetch(route, *rest)
    )
    assert b"".join(job_output(queue, cluster, stderr=False, follow=False)) == b"".join(texts)
    assert len(routes) < 10
    queue.connection.close()
    errors = user.qs("logs", cluster, "--stderr").out
    assert errors.split() == [f"e{number}" for number in range(1, count + 1)]


def test_a_failure_is_quoted_from_where_its_stderr_was_delivered(user):
    (user.cwd / "job.sub").write_text(
        "shell = echo said >&2; false\nshould_transfer_files = YES\nerror = job.err\n"
        'transfer_output_remaps = "job.err = moved.err"\nqueue\n'
    )
    (user.cwd / "job.err").write_text("an earlier job's\n")
    assert "| said" in user.qs("submit", "--wait", "job.sub", status=1).err
    assert user.qs("logs", "last", "--stderr").out == "said\n"
