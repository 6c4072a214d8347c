"""Why a program cannot start. Every `qs run` loads this: keep its imports light."""

import os
import stat

from qyard.model.errors import InputError

_HEAD_BYTES = 256  # As much as Linux reads of a #! line.
_SHELL_CHARACTERS = frozenset(" \t\n|&;<>*$`")
_SHELL_WORDS = ("cd", "source", ".", "export", "module", "ulimit", "exit", "for", "if", "while")
_MARKS = (b"\xef\xbb\xbf#!", b"\xff\xfe#\0!\0", b"\xfe\xff\0#\0!")


def find_program(program: str, cwd: str, search_path: str) -> str | None:
    """The executable file that a job in `cwd` would run, found as a shell finds it."""
    for path in _candidates(program, cwd, search_path):
        if os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return None


def why_cannot_start(program: str, cwd: str, search_path: str) -> InputError | None:
    """The cause and fix, or None when nothing is known to be wrong."""
    if path := find_program(program, cwd, search_path):
        return _fault_in_content(program, path, cwd, search_path)
    for path in _candidates(program, cwd, search_path):
        try:
            mode = os.stat(path).st_mode
        except (OSError, ValueError) as error:
            if isinstance(error, PermissionError) and "/" in program:
                fix = "check the permissions of the directories above it"
                return InputError(f"{program} cannot be reached: permission denied", fix=fix)
            continue
        if stat.S_ISREG(mode):
            name = program if "/" in program else path
            fix = f"chmod +x {_quoted(name)}"
            if mode & 0o111 == 0o111:
                fix = "move it to a file system that is not mounted noexec"
            return InputError(f"{name} is not executable", fix=fix)
        if "/" in program:
            kind = "a directory" if stat.S_ISDIR(mode) else "not a regular file"
            return InputError(f"{program} is {kind}", fix="name the program's own file")
    return _missing(program, cwd)


def _candidates(program: str, cwd: str, search_path: str) -> list[str]:
    if "/" in program:
        return [os.path.join(cwd, program).replace("/./", "/")]
    return [os.path.join(cwd, directory, program) for directory in search_path.split(":")]


def _missing(program: str, cwd: str) -> InputError:
    if not program:
        return InputError("the program's name is empty", fix="give the command after --")
    local = os.path.join(cwd, program)
    cause = f"{program}: no such file" if "/" in program else f"{program}: no such program in PATH"
    if "/" in program and os.path.islink(local):
        return InputError(f"{program} is a link to a missing file", fix="repair the link")
    if "/" not in program and os.path.isfile(local):
        fix = f"write {_quoted('./' + program)} for the file in this directory"
    elif program in _SHELL_WORDS or "=" in program:
        fix = "a command never passes through a shell; for one, write sh -c 'COMMAND'"
    elif not _SHELL_CHARACTERS.isdisjoint(program):
        fix = f"give each argument as its own word, or use a shell: sh -c {_quoted(program)}"
    elif "/" not in program:
        fix = "check the spelling, or give its whole path"
    else:
        fix = "check the spelling" + ("" if program[0] == "/" else f"; it is relative to {cwd}")
    return InputError(cause, fix=fix)


def _fault_in_content(program: str, path: str, cwd: str, search_path: str) -> InputError | None:
    try:
        # The file may have become a FIFO since it was looked at.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            head = os.read(descriptor, _HEAD_BYTES)
        finally:
            os.close(descriptor)
    except OSError:
        return None  # The kernel runs binaries that their user may not read.
    if not head:
        return InputError(f"{program} is empty", fix="write or build it again")
    if head.startswith(_MARKS):
        fix = "save it as UTF-8 without a byte-order mark (BOM)"
        return InputError("a byte-order mark comes before #!", fix=fix, where=f"{program}:1")
    if not head.startswith(b"#!"):
        if b"\0" in head or head.startswith(b"\x7fELF"):
            return None
        fix = "make its first line name the interpreter, as in #!/bin/sh"
        return InputError("the script does not begin with #!", fix=fix, where=f"{program}:1")
    line = head[2:].partition(b"\n")[0].partition(b"\0")[0]
    if b"\r" in line:
        fix = f"sed -i 's/\\r$//' {_quoted(path)}"
        if not line.endswith(b"\r") or line.count(b"\r") > 1:
            fix = f"sed -i 's/\\r/\\n/g' {_quoted(path)}"
        cause = "the #! line ends in a carriage return (Windows line endings, CRLF)"
        return InputError(cause, fix=fix, where=f"{program}:1")
    error = fault_in_interpreter([os.fsdecode(word) for word in line.split()], cwd, search_path)
    return error and error.at(f"{program}:1")


def fault_in_interpreter(words: list[str], cwd: str, search_path: str) -> InputError | None:
    if not words:
        return InputError("#! names no interpreter", fix="write, for example, #!/bin/sh")
    interpreter, name = words[0], os.path.basename(words[0])
    # The kernel does not search PATH.
    if not find_program(os.path.join(cwd, interpreter), cwd, ""):
        exists = os.path.exists(os.path.join(cwd, interpreter))
        fix = "install it, or correct the #! line"
        if name == "env" or find_program(name, cwd, search_path):
            fix = "write #!/usr/bin/env " + " ".join(words[1:] if name == "env" else [name])
        state = "is not an executable file" if exists else "does not exist"
        return InputError(f"the interpreter {interpreter} {state}", fix=fix)
    if name != "env":
        return None
    split = words[1:2] == ["-S"]
    command = words[1 + split :]
    if not command or command[0].startswith("-") or any(c in command[0] for c in "=$\"'\\"):
        return None  # Options and variables may change where env looks.
    if not find_program(command[0], cwd, search_path):
        fix = "install it, add its directory to PATH, or correct the #! line"
        return InputError(f"the interpreter {command[0]} is not in PATH", fix=fix)
    if len(command) > 1 and not split and os.uname().sysname == "Linux":
        cause = f"env takes {' '.join(command)!r} for the name of one program"
        return InputError(cause, fix=f"write #!{interpreter} -S {' '.join(command)}")
    return None


def _quoted(word: str) -> str:
    import shlex

    return shlex.quote(word)
