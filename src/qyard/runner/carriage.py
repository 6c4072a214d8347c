"""One attempt of a job whose files travel: in before it starts, and out after it has ended."""

import contextlib
import os
from collections.abc import Mapping

from msgspec.structs import replace

from qyard.host.removal import remove_tree
from qyard.model import paths
from qyard.model.attempts import Result, Template, parcel_link_name, variables_of
from qyard.model.orders import Terms
from qyard.model.signals import has_succeeded
from qyard.model.states import Outcome
from qyard.model.text import fill
from qyard.model.transfer import Stream, Transfer
from qyard.runner.control import Run
from qyard.runner.packing import Packer, listed
from qyard.runner.sandbox import Sandbox
from qyard.runner.scratch import is_sandboxed, scratch_stem
from qyard.runner.spawn import InputFailedError, Place
from qyard.runner.supply import Supply
from qyard.runner.tether import Wait


class Carriage:
    def __init__(self, template: Template, run: Run, terms: Terms, scratch: bytes) -> None:
        attempt, self._is_shared = run.attempt, bool(run.room)
        self._template, self._attempt, self._scratch = template, attempt, scratch
        self._transfer = transfer = template.job.transfer or Transfer()
        self.is_whole = is_sandboxed(template, terms)  # Otherwise only the program travels.
        self._sandbox = Sandbox(scratch, transfer.workdir, checks_inputs=self._is_shared)
        self._values = variables_of(attempt, template)
        self._node_directory = terms.directory
        # For the parcel. It is beside `scratch`, so outputs get there by renaming.
        self._folder = scratch_stem(run, terms) + b"parcel-%d" % attempt.serial
        self._link = os.path.join(run.output_dir, parcel_link_name(attempt.serial))

    def bring(self, streams: Mapping[Stream, str], wait: Wait) -> Place:
        """`streams` are the files that will take the job's stdout and stderr, by those names."""
        sandbox, attempt = self._sandbox, self._attempt
        entries = [
            e
            for e in (*self._transfer.frozen, *attempt.inputs)
            if self.is_whole or e.role == "program"
        ]
        with contextlib.closing(
            Supply(self._node_directory, attempt.serial, self._template.owner, wait)
        ) as supply:
            try:
                if self.is_whole:  # Now, since the job may fill the disk.
                    os.symlink(self._folder, os.fsencode(self._link))
                    os.mkdir(self._folder, 0o700)
                sandbox.fill(entries, supply, streams)
                self._make_room_for_outputs()
            except OSError as error:
                raise InputFailedError(
                    f"the node cannot make its sandbox: {error.strerror}"
                ) from None
        program = sandbox.by_role.get("program")
        if not self.is_whole:
            return Place(program=program, top=self._scratch)
        stdin, image = sandbox.by_role.get("stdin"), sandbox.by_role.get("image")
        return Place(program, sandbox.cwd, stdin, sandbox.private, image, self._scratch)

    def take(
        self,
        result: Result,
        carried: Mapping[Stream, str],
        kept: Mapping[Stream, str],
        code: int | None,
    ) -> Result:
        """The result with its parcel. `code` is the job's exit code, even if it was stopped."""
        if not self.is_whole:
            return result
        transfer, is_stopped = self._transfer, result.outcome is Outcome.STOPPED
        has_saved = code is not None and code == transfer.checkpoint_exit_code
        if has_saved and result.outcome is Outcome.EXITED:
            result = replace(result, outcome=Outcome.CHECKPOINTED)
        is_checkpoint = has_saved and (is_stopped or result.outcome is Outcome.CHECKPOINTED)
        is_checkpoint |= is_stopped and transfer.output_on == "exit_or_evict"
        if is_stopped and not is_checkpoint:
            return result
        packer = Packer(
            self._sandbox,
            self._folder,
            by_command=transfer.by_command,
            spares_inputs=transfer.by_command and not is_checkpoint,
        )
        names = transfer.outputs
        if is_checkpoint and (transfer.checkpoint_files is not None or transfer.by_command):
            names = transfer.checkpoint_files
        succeeded = has_succeeded(result, self._template.job.attrs)
        if is_checkpoint or succeeded or transfer.output_on != "success":
            packer.choose(None if names is None else [fill(name, self._values) for name in names])
        packer.pack()
        # Outputs that are yet to be made are no fault of a job that has not finished.
        if not is_checkpoint or (has_saved and transfer.checkpoint_files is not None):
            missing = (name for name in packer.missing if not self._is_stream(name))
            packer.problems[:0] = [f"{name} was not made" for name in missing]
        remove_tree(self._scratch)  # That may be the room for what follows.
        for role, path in ({**kept, **carried} if is_checkpoint else carried).items():
            packer.add_stream(role, path, 0o666 & ~self._template.umask, leave=role in kept)
        return self._sealed(result, packer, is_checkpoint)

    def clear(self, result: Result) -> None:
        if self.is_whole and result.parcel is None:
            remove_tree(self._folder)
            with contextlib.suppress(OSError):
                os.unlink(self._link)

    def _sealed(self, result: Result, packer: Packer, is_checkpoint: bool) -> Result:
        parcel = None
        try:
            if not (is_checkpoint and packer.problems):  # The last whole one is better.
                parcel = packer.seal(is_checkpoint=is_checkpoint)
            if parcel and self._is_shared:  # For qd. The directory above keeps others out.
                os.chmod(self._folder, 0o755)
                for name in os.listdir(self._folder):
                    os.chmod(os.path.join(self._folder, name), 0o644)
        except OSError as error:
            packer.problems.append(f"the node cannot keep them: {error.strerror}")
        result = replace(result, parcel=parcel)
        succeeded = has_succeeded(result, self._template.job.attrs)
        if packer.problems and (succeeded or result.outcome is Outcome.CHECKPOINTED):
            what = "checkpoint files" if is_checkpoint else "outputs"
            message = f"among its {what}, {listed(packer.problems)}"
            return replace(result, outcome=Outcome.OUTPUT_FAILED, message=message)
        left_out = (
            ("special files, and links that lead to no file in the sandbox", packer.skipped),
            ("inputs that it changed, which come back only if --output names them", packer.spared),
        )
        notes = [f"left out were {what}: {listed(names)}" for what, names in left_out if names]
        if notes and result.outcome is Outcome.EXITED:
            return replace(result, message="; ".join(notes))
        return result

    def _is_stream(self, path: str) -> bool:
        """Its stdout or stderr may be among the outputs named, and travels by itself."""
        job = self._template.job
        names = (fill(text, self._values) for text in (job.stdout, job.stderr) if text)
        return any(paths.plain(os.path.join(self._sandbox.workdir, n)) == path for n in names)

    def _make_room_for_outputs(self) -> None:
        if not (self._transfer.by_command and self.is_whole):
            return
        for text in self._transfer.outputs or ():
            written = os.path.dirname(paths.plain(fill(text, self._values)))
            parent = paths.plain(os.path.join(self._sandbox.workdir, written))
            is_plain = paths.is_inside(parent) and not paths.is_pattern(written)
            if is_plain and self._sandbox.resolve(path := self._sandbox.path(parent)):
                os.makedirs(path, exist_ok=True)
