"""The commonest case: no root, a Slurm cluster, and a home that its login nodes share."""

import contextlib
import os
import signal

import psutil

from tests.live.network import with_hostname
from tests.live.pilot_sources import source
from tests.live.rig import is_alive, until

JOBS = 300
FIRST_DAY = f"""
    set -e
    qs pool start --cpus 0 --listen 0.0.0.0:0
    qs pilots add slurm --cpus 2 --max 1 --idle 1s
    qs submit --array 1-{JOBS} -- sh -c 'hostname; echo $0 >> finished' {{}}
    kill -HUP 0
"""


def reboot(ada):
    for number in (signal.SIGSTOP, signal.SIGKILL):  # Or one would start another.
        for process in (processes := ada.leftovers()):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
    until(lambda: not any(is_alive(process.pid) for process in processes))


def test_three_commands_and_back_the_next_day_from_another_login_node(slurm_user, accounts):
    slurm, as_ada = slurm_user.slurm, accounts.as_user("ada")
    # The test's Slurm listens on loopback, so hosts that submit to it share its network.
    login1, login3 = ([*with_hostname(name), *slurm_user.prefix] for name in ("login1", "login3"))
    login2 = [*slurm_user.network.host().named("login2"), *as_ada]
    with contextlib.ExitStack() as stack:
        stack.callback(slurm.clear)
        ada = stack.enter_context(contextlib.closing(accounts.user("ada")))
        stack.callback(lambda: ada.qs("pilots", "remove", status=None))
        ada.prefix, ada.env["SLURM_CONF"] = login1, slurm_user.env["SLURM_CONF"]
        ada.env["TMPDIR"] = str(ada.cwd.parent)
        day = ada.run("sh", "-c", FIRST_DAY, start_new_session=True, status=-signal.SIGHUP)
        assert day.out == "1\n" and "reach" not in day.err
        held = ada.sh("touch moved", "--hold")
        couriers = until(ada.couriers)

        ada.prefix = login2
        ada.qs("wait", "1")
        assert sorted(map(int, (ada.cwd / "finished").read_text().split())) == [*range(1, JOBS + 1)]
        assert ada.qs("logs", "1.7").out == f"{slurm.NODE}\n"
        assert not any(ad["LastRemoteHost"] == "login1" for ad in ada.jobs("1"))
        walks = (*os.walk(ada.home), *os.walk(ada.cwd))  # Unlike rglob, it bears a sweep meanwhile.
        assert sum(len(folders + files) for _, folders, files in walks) < JOBS / 3
        until(lambda: not slurm.jobs())
        assert "slurm" in ada.qs("pilots").out and any(is_alive(one.pid) for one in couriers)
        sbatch = f"{ada.qs('compat-path').out.strip()}/sbatch"
        ada.sh(f"{sbatch} --wait --wrap 'srun hostname > second'", "--wait")
        assert (ada.cwd / "second").read_text() == f"{slurm.NODE}\n"
        assert "login1, and it is running" in ada.qs("pool", "start", "--take-over", status=1).err

        until(lambda: not slurm.jobs() and not source(ada)["running"])
        reboot(ada)
        for words in (["jobs"], ["pool", "start"]):
            assert "if login1 has rebooted, run qs pool start there" in ada.qs(*words, status=1).err
        ada.prefix = login3
        ada.qs("pool", "start", "--take-over")
        ada.qs("release", held)
        ada.qs("wait", held)
        assert (ada.cwd / "moved").exists()
