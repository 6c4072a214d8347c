"""What all four programs share: how they parse arguments, pick a command, and fail."""

import argparse
import contextlib
import gc
import io
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn, TypeVar

from qyard import __version__
from qyard.model.errors import InputError, QyardError, suggestion

_T = TypeVar("_T")
INTERRUPTED, BROKEN_PIPE = 130, 141
ABOUT_LOGS = "It logs to stderr; with QYARD_LOG_FORMAT=json, as JSON."
# What other systems call our commands.
_OTHER_WORDS = {
    **dict.fromkeys(("q", "queue", "ls", "list", "ps", "stat", "history"), "jobs"),
    **dict.fromkeys(("rm", "del", "delete", "kill", "remove"), "cancel"),
    **dict.fromkeys(("cat", "output", "tail"), "logs"),
    **dict.fromkeys(("info", "hosts", "workers"), "nodes"),
}
_spoken_of: list[str] = []
# Told of each parser, or table of commands, before it reads anything. Completion stops there.
onlookers: list[Callable[["Parser | Mapping[str, str]"], None]] = []


class Parser(argparse.ArgumentParser):
    def __init__(
        self, name: str, summary: str, usage: str | None = None, example: str = ""
    ) -> None:
        super().__init__(
            prog=name,
            usage=usage and f"{name} {usage}",
            description=summary,
            epilog=f"example:\n  {example}" if example else None,
            allow_abbrev=False,  # An abbreviation would break when a later option shares it.
            # With a width given, argparse does not import shutil to find one.
            formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, 2, 30, 96),
        )

    def error(self, message: str) -> NoReturn:
        if message.endswith("are required: ID"):
            raise InputError("no job is named", fix="give an id such as 12 or 12.3, or last")
        raise InputError(message.removeprefix("argument "), fix=f"see {self.prog} --help")

    def read(self, words: Sequence[str]) -> argparse.Namespace:
        """Options may come anywhere, and a value may begin with a dash, as in --rank -Memory."""
        for onlooker in onlookers:
            onlooker(self)
        options: list[str] = []
        plain: list[str] = []
        rest = iter(words)
        for word in rest:
            if word == "--":
                plain += rest
            elif word == "-" or not word.startswith("-"):
                plain.append(word)
            elif self.takes_value(word) and (value := next(rest, None)) is not None:
                if value == "--" or value in self._option_string_actions:
                    self.error(f"{word} needs a value")
                options.append(f"{word}={value}")
            elif word.partition("=")[2] == "--":  # argparse would make an empty list of it.
                self.error(f"{word.partition('=')[0]} needs a value")
            else:
                options.append(word)
        return self.parse_args([*options, "--", *plain] if plain else options)

    def flag_for(self, name: str, value: object) -> str:
        """The option that sets this attribute of the arguments so."""
        named = (action for action in self._actions if action.dest == name)
        return next(one.option_strings[0] for one in named if one.const in (None, value))

    def takes_value(self, word: str) -> bool:
        name, equals, _ = word.partition("=")
        if (action := self._option_string_actions.get(name)) is None:
            fix = suggestion(name, self._option_string_actions) or f"see {self.prog} --help"
            raise InputError(f"{self.prog} has no option {name}", fix=fix)
        return action.nargs != 0 and not equals


def choose(
    name: str, summaries: Mapping[str, str], words: Sequence[str], about: str, example: str
) -> str:
    """The command that the first word names. Answers --help and --version itself."""
    if words and words[0] in summaries:
        return words[0]
    for onlooker in onlookers:
        onlooker(summaries)
    if words and words[0] == "--version":
        print(f"qyard {__version__}")
        sys.exit(0)
    if words and words[0] not in ("-h", "--help", "help"):
        meant = _OTHER_WORDS.get(words[0], "")
        fix = suggestion(meant if meant in summaries else words[0], summaries)
        fix = fix or f"see {name} --help"
        raise InputError(f"{name} has no command {words[0]!r}", fix=fix)
    width = max(map(len, summaries))
    lines = [f"  {command:<{width}}  {summary}" for command, summary in summaries.items()]
    text = "\n".join(
        [f"usage: {name} COMMAND ...\n\n{about}\n", *lines, "\nexample:", f"  {example}"]
    )
    print(f"{text}\n\n{name} COMMAND --help says more.", file=sys.stdout if words else sys.stderr)
    sys.exit(0 if words else InputError.exit_status)


def split_pool(words: list[str]) -> tuple[list[str], list[str]]:
    """A --pool that comes before the command, and the rest."""
    count = 2 if words[:1] == ["--pool"] else int(bool(words) and words[0].startswith("--pool="))
    return words[:count], words[count:]


def split_at_dashes(words: list[str]) -> tuple[list[str], list[str]]:
    place = words.index("--") if "--" in words else len(words)
    return words[:place], words[place + 1 :]


def checked(parse: Callable[[str], _T]) -> Callable[[str], str]:
    """An argument type that keeps the text, so that an error in it can name its option."""

    def check(text: str) -> str:
        try:
            parse(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(f"{error.cause}; {error.fix}".rstrip("; ")) from None
        return text

    return check


def whole_number(text: str) -> int:
    digits = text.strip().removeprefix("-")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 19):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name.strip(), value


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def speak_of(pool: str | None) -> None:
    """From now on, ids and the commands that are suggested name this pool."""
    _spoken_of[:] = [pool] if pool else []


def spoken_of() -> str | None:
    return _spoken_of[0] if _spoken_of else None


def full_id(job: object) -> str:
    return "@".join([*_spoken_of, str(job)])


def with_pool(text: str) -> str:
    """Copied as it stands, `qs retry 12` would reach job 12 of another pool."""
    if not _spoken_of:
        return text
    import re
    import shlex

    option = f"--pool {shlex.quote(_spoken_of[0])} "
    return re.sub(
        r"\bqs (?!login)[a-z]+ (?='?[0-9]|ID\b|last\b)", lambda found: found[0] + option, text
    )


def say(text: str) -> None:
    print(with_pool(text), file=sys.stderr)


def run(name: str, command: Callable[[list[str]], int]) -> NoReturn:
    for number in range(3):  # A closed one would be taken by the first socket that we open.
        try:
            os.fstat(number)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    if isinstance(sys.stdout, io.TextIOWrapper):
        encoding = "utf-8" if sys.stdout.encoding == "ascii" else None  # Names may have accents.
        sys.stdout.reconfigure(encoding=encoding, errors="surrogateescape")
    sys.stdout, sys.stderr = (s or open(os.devnull, "w") for s in (sys.stdout, sys.stderr))  # noqa: SIM115
    words = sys.argv[1:]
    try:
        status = command([*words[1:2], "--help"] if words[:1] == ["help"] else words)
        sys.stdout.flush()
    except QyardError as error:
        say(f"{name}: {error}")
        status = error.exit_status
    except KeyboardInterrupt:
        status = INTERRUPTED
    except OSError as error:
        if not (is_broken_pipe := isinstance(error, BrokenPipeError)):
            place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
            say(f"{name}: {place}{error.strerror or error}")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Or Python would try to flush it again.
        status = BROKEN_PIPE if is_broken_pipe else 1
    if status == INTERRUPTED:
        _die_of_ctrl_c()
    gc.freeze()  # Collecting at the exit would take a tenth of a short command's time.
    sys.exit(status)


def _die_of_ctrl_c() -> None:
    """On a terminal the calling script got the Ctrl-C too, and stops only if we died of it."""
    import signal

    for number in filter(os.isatty, range(3)):
        with contextlib.suppress(OSError):
            if os.tcgetpgrp(number) == os.getpgrp():
                signal.signal(signal.SIGINT, signal.SIG_DFL)
                signal.raise_signal(signal.SIGINT)
