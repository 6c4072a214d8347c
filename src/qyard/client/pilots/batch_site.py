"""Running a batch system's commands, here or through ssh, and reading what they say."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from typing import IO

from qyard.client.personal import home_directory
from qyard.grid import commands
from qyard.grid.pilot_script import PilotPlan, pilot_script, this_submit_host
from qyard.host import layout
from qyard.model.errors import RefusedError
from qyard.model.pilots import MAX_PROBLEM_CHARS, Account, Errand, Row, Source

COMMAND_WITHIN_S = 120
MAX_OUTPUT_BYTES = 64 << 20
MAX_ROWS = 50_000
SSH_FAILED = 255
_SSH = ("ssh", "-T", "-oBatchMode=yes", "-oConnectTimeout=20", "-oServerAliveInterval=20")


class CommandFailedError(RefusedError):
    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(cause[-MAX_PROBLEM_CHARS:])
        self.status = status


class BatchSite:
    def __init__(self, source: Source, *, is_on_trial: bool = False) -> None:
        # A source that may yet be refused leaves nothing on the other host.
        self._first = commands.LEAVE_NOTHING if is_on_trial and source.ssh else ""
        self.source, self._system = source, source.system
        self.directory = os.path.join(home_directory(), layout.PILOTS, source.prefix)

    @property
    def shell(self) -> list[str]:
        return [*_SSH, "--", self.source.ssh, "sh", "-s"] if self.source.ssh else ["/bin/sh", "-s"]

    def perform(self, errand: Errand) -> Account:
        told = Errand(errand.kind, errand.marks, errand.ids)  # Without the token.
        try:
            match errand.kind:
                case "submit":
                    return Account(told, batch_id=self._submit(errand.marks[0], errand.token))
                case "status":
                    return Account(told, rows=self.status())
                case "cancel":
                    self.run(self._system.cancel, ids=errand.ids, marks=errand.marks)
                    return Account(told)
                case "sweep":
                    return Account(told, logs=self._sweep(errand))
        except (CommandFailedError, OSError) as error:
            return Account(told, str(error)[-MAX_PROBLEM_CHARS:])

    def script(self, mark: str, token: str) -> str:
        source = self.source
        plan = PilotPlan(
            pilot_id=mark,
            token=token,
            submit_host=this_submit_host(home_directory()),
            cpus=source.cpus,
            memory_mib=source.memory,
            gpus=source.gpus,
            time_s=source.time_s,
            idle_s=source.idle_s,
            setup=source.setup,
            preamble=commands.fill(self._system.preamble, commands.values_of(source, mark)),
        )
        return pilot_script(plan)

    def forget(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)

    def status(self) -> tuple[Row, ...]:
        rows, pattern = [], re.compile(self._system.row)
        for line in self.run(self._system.status).splitlines():
            if self.source.prefix not in line or not (found := pattern.search(line)):
                continue
            if (mark := found["mark"] or "").startswith(self.source.prefix) and found["id"]:
                state = found["state"] or ""
                reason = (found.groupdict().get("reason") or "").strip()
                words = (f"{state}: {reason}" if reason else state)[:MAX_PROBLEM_CHARS]
                standing = self._system.standing(state, reason)
                rows.append(Row(found["id"][:200], mark[:200], standing, words))
        return tuple(rows[:MAX_ROWS])

    def logs(self, pilots: Mapping[str, str], most_bytes: int, then: str = "") -> dict[str, str]:
        """From marks and their ids, to what each has written last."""
        printed = self.execute(f"{commands.logs(self.source, pilots, most_bytes)}\n{then}")
        pieces = (piece.partition("\n") for piece in printed.split(f"\n{commands.BEGIN} ")[1:])
        return {mark: text for mark, _, text in pieces if mark in pilots}

    def run(self, command: tuple[str, ...], **more: tuple[str, ...]) -> str:
        return self.execute(commands.run(command, commands.values_of(self.source) | more))

    def execute(self, body: str) -> str:
        """What it prints. Files, unlike pipes, outlive the courier, as a submission must."""
        try:
            with (
                tempfile.TemporaryFile() as text,
                tempfile.TemporaryFile() as out,
                tempfile.TemporaryFile() as err,
            ):
                text.write(
                    os.fsencode(commands.program(self.source, self.directory, self._first + body))
                )
                text.seek(0)
                status = self._see_through(text, out, err)
                chatter, begin, printed = _read(out).partition(f"\n{commands.BEGIN}\n")
                if status or not begin:
                    complaint = _read(err).rpartition(f"\n{commands.BEGIN}\n")[2]
                    words = complaint.strip() or (printed if begin else chatter).strip()
                    raise CommandFailedError(words or f"it failed with status {status}", status)
                return printed
        except OSError as error:
            cause = f"cannot run {self.shell[0]}: {error.strerror}"
            raise CommandFailedError(cause, SSH_FAILED) from None

    def _see_through(self, text: IO[bytes], out: IO[bytes], err: IO[bytes]) -> int:
        env = self.source.environment.copy()
        if not os.path.exists(env.get("SSH_AUTH_SOCK", "/")):  # That login has ended.
            env["SSH_AUTH_SOCK"] = os.environ.get("SSH_AUTH_SOCK", "")
        with subprocess.Popen(
            self.shell, stdin=text, stdout=out, stderr=err, env=env, cwd="/", start_new_session=True
        ) as process:
            try:
                return process.wait(COMMAND_WITHIN_S)
            except subprocess.TimeoutExpired:
                cause = f"the batch system did not answer within {COMMAND_WITHIN_S} s"
                raise CommandFailedError(cause) from None
            finally:
                if process.returncode is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)

    def _submit(self, mark: str, token: str) -> str:
        script = self.script(mark, token)
        printed = self.execute(commands.submit_once(self.source, mark, script))
        if not (found := re.search(self._system.id, printed)):
            raise CommandFailedError(f"there is no id in the answer {printed.strip()[:500]!r}")
        return (found[1] if found.lastindex else found[0])[:200]

    def _sweep(self, errand: Errand) -> dict[str, str]:
        then = commands.sweep(self.source, errand.marks, errand.kept)
        return self.logs(dict(zip(errand.marks, errand.ids, strict=True)), MAX_PROBLEM_CHARS, then)


def _read(file: IO[bytes]) -> str:
    if file.seek(0, os.SEEK_END) > MAX_OUTPUT_BYTES:  # A part of a listing would hide pilots.
        raise CommandFailedError(f"it printed more than the limit of {MAX_OUTPUT_BYTES:,} bytes")
    file.seek(0)
    return file.read().decode(errors="replace").replace("\r\n", "\n")
