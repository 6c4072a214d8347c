"""qs run."""

import signal
import sys
from argparse import Namespace
from types import FrameType

from qyard.cli import options
from qyard.cli.program import Parser, say
from qyard.client import submission
from qyard.client.connection import Json
from qyard.client.foreground import Terminal
from qyard.client.lent_input import MAX_KEPT_BYTES, LentInput
from qyard.client.queue import Queue, has_succeeded, job_id
from qyard.model.errors import InputError, UnreachableError

LINGER_S = 2
SAY_WAITING_AFTER_S = 3
_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_STATUS_BY_CAUSE = {"time": 124, "start": 127}  # As timeout(1) and shells have it.


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


def run(words: list[str]) -> int:
    parser = options.parser(
        "run",
        "Run a command on the pool as if it ran here, and exit with its status.\n"
        "Ctrl-C goes to the job; a second one cancels it.",
        "[OPTIONS] -- COMMAND...",
        "sort data.txt | qs run --memory 8G -- ./fit > fit.txt",
    )
    options.add_pty(parser)
    options.add_job_options(parser)
    arguments, command = split_command(parser, words)
    chosen = options.command_options(arguments)
    chosen["rerun"] = False  # Its input has been read, and its output shown.
    body = submission.for_command(command, chosen, options.warn)
    if arguments.dry_run:
        from qyard.cli.dry_run import show

        return show(body, as_json=arguments.json)
    if arguments.key or arguments.json:
        raise InputError(
            "--key and --json are for qs submit: a foreground job has no record to share"
        )

    is_single, has_pty = body["parts"][0].keys() == {"job"}, arguments.pty
    may_repeat = (
        arguments.retries or arguments.retry_memory or arguments.checkpoint_exit_code is not None
    )
    if has_pty and (may_repeat or not is_single):
        raise InputError(
            "--pty is for one run of one job", fix="leave out items, retries and checkpoints"
        )

    queue = options.open_queue(arguments)
    # With more jobs to come, a signal would not be the end. On a terminal it cannot be a key.
    forward = is_single and not (arguments.retries or has_pty)
    return in_foreground(
        queue,
        body,
        has_pty=has_pty,
        forward=forward,
        is_single=is_single,
        may_repeat=bool(may_repeat),
        check=arguments.check,
    )


def in_foreground(
    queue: Queue,
    body: Json,
    *,
    has_pty: bool,
    forward: bool,
    is_single: bool = True,
    may_repeat: bool = False,
    check: bool = True,
) -> int:
    endpoint = queue.connection.endpoint
    stdin = LentInput(may_repeat=may_repeat) if is_single else None
    terminal = Terminal(endpoint, stdin, has_pty=has_pty, is_keyed=has_pty)
    try:
        return _attend(queue, terminal, body, has_pty, forward, check)
    finally:
        terminal.close(LINGER_S)


def split_command(parser: Parser, words: list[str]) -> tuple[Namespace, list[str]]:
    """The command begins after --, or else at the first word that is not an option."""
    place = 0
    while place < len(words) and words[place].startswith("-") and words[place] != "--":
        place += 1 + parser.takes_value(words[place])
    return parser.read(words[:place]), words[place + (words[place : place + 1] == ["--"]) :]


def catch_signals(terminal: Terminal, *, forward: bool) -> None:
    """With `forward` the first is the job's to handle. The others raise `Interrupted`."""
    seen: list[int] = []

    def on_signal(number: int, frame: FrameType | None) -> None:
        seen.append(number)
        if not (forward and len(seen) == 1 and terminal.forward_signal(number)):
            terminal.take_back()
            raise Interrupted(number)

    for number in _FORWARDED:
        if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT:
            signal.signal(number, on_signal)


def _attend(
    queue: Queue, terminal: Terminal, body: Json, has_pty: bool, forward: bool, check: bool
) -> int:
    body["callback"] = terminal.listen()
    cluster = None
    try:
        catch_signals(terminal, forward=forward)
        if not has_pty:  # In the background, stdin is simply at its end.
            signal.signal(signal.SIGTTIN, signal.SIG_IGN)
        cluster = queue.submit(body, options.warn, check=check)["cluster"]
        progress = _follow(queue, terminal, cluster)
        terminal.take_back()
        status = _exit_status(queue, cluster, progress["counts"], terminal)
        if "outputs" in progress or "log" in progress:
            from qyard.cli.waiting import tell_of_outputs

            tell_of_outputs(progress)
        return status or int(not has_succeeded(progress))
    except Interrupted as interrupted:
        for number in _FORWARDED:
            signal.signal(number, signal.SIG_DFL)
        if cluster is not None:
            try:
                queue.act("cancel", [str(cluster)], patience_s=LINGER_S)
            except UnreachableError as error:
                say(f"qs: {error.cause}; the job will end when it finds us gone")
        return 128 + interrupted.number


def _follow(queue: Queue, terminal: Terminal, cluster: int) -> Json:
    said = None
    for progress in queue.watch([str(cluster)], interval_s=SAY_WAITING_AFTER_S, until_relay=True):
        counts: dict[str, int] = progress["counts"]
        for _ in range(progress["relays"]):
            terminal.meet_at_manager(cluster)
        state = next(
            (s for s in ("waiting", "idle", "held") if counts[s] == sum(counts.values())), None
        )
        if (
            state
            and state != said
            and not (progress["relays"] or terminal.has_begun)
            and sys.stderr.isatty()
        ):
            say(f"qs: job {cluster} is {state}; Ctrl-C cancels it")
            said = state
    return progress


def _exit_status(queue: Queue, cluster: int, counts: dict[str, int], terminal: Terminal) -> int:
    if terminal.write_error:
        say(f"qs: cannot write the job's output: {terminal.write_error.strerror}")
        return 1
    if terminal.stdin and terminal.stdin.was_cut_short:
        kept = f"the first {MAX_KEPT_BYTES >> 20} MiB"
        say(f"qs: the job started again with only {kept} of its stdin; have it read a file")
        return 1
    if counts["failed"]:
        ad = next(queue.jobs([str(cluster)], ["failed"]))
        if "ExitCode" in ad:
            return int(ad["ExitCode"])
        if ad.get("ExitSignal") not in (signal.SIGINT, signal.SIGPIPE):
            say(f"qs: job {job_id(ad)} failed: {ad['FailureMessage']}")
        if "ExitSignal" in ad:
            return 128 + int(ad["ExitSignal"])
        return _STATUS_BY_CAUSE.get(ad["FailureCause"], 1)
    if counts["cancelled"]:
        say(f"qs: job {cluster} was cancelled")
    return int(counts["cancelled"] > 0)
