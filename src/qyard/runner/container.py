"""Running a command under Apptainer so that it fares as it would without an image."""

import contextlib
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator

import psutil

from qyard.model.images import local_path
from qyard.model.text import DEFAULT_PATH, portable
from qyard.runner import processes
from qyard.runner.launch import CannotStartError, Launch

APPTAINER_FAILED = 255
MAX_COMPLAINT_BYTES = 600

# Apptainer reads this inside the finished container, last of all, in the process that then becomes
# the command. What it appends to itself tells Apptainer's exit status from the command's own.
_HOOK_PATH = "/.singularity.d/env/99-zz-qyard.sh"
_HOOK = f"""if command -v "$1" >/dev/null; then echo "#entered $$ found"
else echo "#entered $$ missing"; fi >>{_HOOK_PATH}
"""
_FIND_DRIVER = """case "${LD_LIBRARY_PATH:-}" in */.singularity.d/libs*) ;;
*) export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs" ;; esac"""
_ENTERED = re.compile(rb"^#entered (\d+) (found|missing)$", re.MULTILINE)
_COMPLAINT = re.compile(rb"(?:FATAL|ERROR) *: +([^\n\x1b]+)")
_VARIABLE = re.compile(rb"[A-Za-z_][A-Za-z0-9_]*")
_NOT_INHERITED = (b"PATH", b"LD_LIBRARY_PATH")
# These are the image's, whatever the node has there.
_SYSTEM = re.compile(rb"/+((usr|opt|etc|s?bin|lib(32|64)?|proc|sys|dev)(/.*)?)?", re.DOTALL)
_SYSTEM_TOPS = (b"/usr", b"/opt", b"/etc", b"/bin", b"/sbin", b"/lib", b"/lib64", b"/")


class Container:
    def __init__(self, launch: Launch, stderr: int | None) -> None:
        """`stderr` is the command's, where Apptainer says what went wrong."""
        self._launch, self._image = launch, os.fsdecode(launch.image)
        # By qe's own PATH: neither qd nor the job may choose the program.
        if not (apptainer := shutil.which("apptainer")):
            raise CannotStartError("the node's qe finds no apptainer in its PATH")
        self._apptainer = os.fsencode(os.path.abspath(apptainer))
        if path := local_path(self._image):
            try:
                os.stat(path)
            except OSError as error:
                raise CannotStartError(f"cannot use the image {path}", error) from None
            self._image = path
        try:
            self._hook, self._hook_path = tempfile.mkstemp(
                b".sh", b"qyard-", launch.private or None
            )
            self._hook_bytes = os.write(self._hook, _script(launch))
        except OSError as error:
            raise CannotStartError("the node cannot prepare its container", error) from None
        self._stderr = _open_for_reading(stderr)

    def command(self) -> tuple[list[bytes], dict[bytes, bytes]]:
        """Apptainer's arguments and environment."""
        launch = self._launch
        argv = [self._apptainer, b"--silent", b"--nocolor", b"exec", b"--no-eval"]
        argv += [b"--nv"] * launch.has_gpus + [b"--userns"] * _is_confined_root()
        argv += (b"--no-mount", b"home,cwd", b"--pwd", launch.cwd)
        for path in dict.fromkeys(self._shared_paths()):
            argv += _mount(path, path)
        argv += (*_mount(self._hook_path, _HOOK_PATH.encode()), os.fsencode(self._image))
        # Apptainer would unset those that it finds empty, such as a list of no GPUs.
        emptied = {name for name in launch.firm_variables if not launch.environment[name]}
        outside = {name: text for name, text in launch.environment.items() if name not in emptied}
        tools = (os.path.dirname(self._apptainer), os.environb.get(b"PATH"), DEFAULT_PATH.encode())
        path = b":".join(filter(None, tools))
        return [*argv, *launch.argv], outside | {b"PATH": path}

    def inhabitants(self, starter: int) -> list[psutil.Process]:
        """Without Apptainer's own, which would repeat a signal, or unmount the image at one."""
        everyone = processes.descendants()
        if not (entered := self._entered()):
            return everyone
        machinery = {starter}
        with contextlib.suppress(psutil.Error):
            helpers = psutil.Process(starter).children()
            machinery |= {one.pid for one in helpers if one.pid != int(entered[1])}
        return [process for process in everyone if process.pid not in machinery]

    def signal_group(self, starter: int, number: int) -> None:
        for process in self.inhabitants(starter):
            with contextlib.suppress(OSError):
                if os.getpgid(process.pid) == starter:
                    processes.send_signal([process], number)

    def why_not_started(self, exit_code: int | None) -> str:
        """Once it has ended. Nothing if the exit code is the command's own."""
        if not exit_code:
            return ""
        if entered := self._entered():
            if exit_code != APPTAINER_FAILED or entered[2] == b"found":
                return ""
            program = os.fsdecode(self._launch.argv[0])
            return portable(f"{program}: no such program in the image {self._image}")
        reason = self._complaint() or "its reason went to the job's stderr"
        return portable(f"Apptainer cannot run the image {self._image}: {reason}")

    def close(self) -> None:
        for descriptor in filter(None, (self._hook, self._stderr)):
            os.close(descriptor)
        with contextlib.suppress(OSError):
            os.unlink(self._hook_path)

    def _shared_paths(self) -> Iterator[bytes]:
        launch = self._launch
        home = launch.environment.get(b"HOME", b"")
        for path in (home, *launch.directories, launch.cwd):
            if os.path.isabs(path) and os.path.isdir(path):
                yield from [path] * (os.path.normpath(path) not in _SYSTEM_TOPS)
        program = launch.argv[0]
        if os.path.isabs(program) and os.path.isfile(program) and not _SYSTEM.fullmatch(program):
            yield program

    def _entered(self) -> re.Match[bytes] | None:
        return _ENTERED.search(os.pread(self._hook, 256, self._hook_bytes))

    def _complaint(self) -> str:
        if self._stderr is None:
            return ""
        start = max(0, os.fstat(self._stderr).st_size - (1 << 16))
        found = _COMPLAINT.findall(os.pread(self._stderr, 1 << 16, start))
        return os.fsdecode(found[-1][-MAX_COMPLAINT_BYTES:]).strip() if found else ""


def _script(launch: Launch) -> bytes:
    """What is merely inherited gives way to the image's variables, and the job's own do not."""
    lines = [f'export PATH="${{PATH:-{DEFAULT_PATH}}}"']
    # Apptainer would replace the bytes that are not UTF-8.
    fragile = (name for name, value in launch.environment.items() if not _is_utf8(value))
    for name in (b"HOME", *launch.firm_variables, *(n for n in fragile if n not in _NOT_INHERITED)):
        if name in launch.environment and _VARIABLE.fullmatch(name):
            lines.append(f"export {name.decode()}={_quoted(launch.environment[name])}")
    if not all(map(_is_utf8, launch.argv)):
        lines.append("set -- " + " ".join(map(_quoted, launch.argv)))
    return "\n".join([*lines, *[_FIND_DRIVER] * launch.has_gpus, _HOOK]).encode()


def _is_utf8(word: bytes) -> bool:
    return word.decode(errors="ignore").encode() == word


def _quoted(word: bytes) -> str:
    return "$'" + "".join(f"\\x{byte:02x}" for byte in word) + "'"


def _mount(source: bytes, target: bytes) -> tuple[bytes, bytes]:
    """Unlike --bind, this takes commas and colons, as CSV."""
    fields = (b"type=bind", b"src=" + source, b"dst=" + target)
    return b"--mount", b",".join(b'"%s"' % field.replace(b'"', b'""') for field in fields)


def _open_for_reading(descriptor: int | None) -> int | None:
    with contextlib.suppress(OSError):
        if descriptor is not None and stat.S_ISREG(os.fstat(descriptor).st_mode):
            return os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
    return None


def _is_confined_root() -> bool:
    """As root Apptainer wants every capability, unless it is told to work as it does for users."""
    if os.geteuid():
        return False
    with open("/proc/self/status") as status, open("/proc/sys/kernel/cap_last_cap") as last:
        held = re.findall(r"CapPrm:\s*(\w+)", status.read())[0]
        return int(held, 16) != (2 << int(last.read())) - 1
