"""The checks that every submission passes, whoever wrote it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from qyard.classad import Expr, ParseError, parse_expr
from qyard.model import limits, references
from qyard.model.bodies import decode_body
from qyard.model.changes import Changes, with_changes
from qyard.model.errors import InputError
from qyard.model.job_ad import RESERVED
from qyard.model.manifests import check_entries
from qyard.model.moments import LAST_MOMENT
from qyard.model.outputs import Outputs
from qyard.model.paths import is_inside, is_url
from qyard.model.resources import GPU_SHARE, GPUS, WHOLE_GPU, request_attribute
from qyard.model.script import Script
from qyard.model.spec import Callback, JobSpec, Part, Submission
from qyard.model.text import (
    MATCHED,
    MEMBER,
    NAMED_VARIABLES,
    SCRIPT_VARIABLE,
    Text,
    fill,
    outline,
    source_of,
    variables,
)
from qyard.model.urls import check_image_url, check_input_url, refuse_url

_NAME = r"[A-Za-z_][A-Za-z0-9_]{0,199}"
_LONGEST_DERIVED = 99


def decode_submission(body: bytes) -> Submission:
    return check_submission(decode_body(body, Submission))


def check_submission(submission: Submission) -> Submission:
    _require(bool(submission.parts), "the submission has no jobs")
    _within(len(submission.parts), 1, limits.MAX_PARTS, "the number of unlike runs of jobs")
    _within(len(submission.key), 0, limits.MAX_NAME_CHARS, "the key's length")
    _within(len(submission.host), 0, limits.MAX_NAME_CHARS, "the host name's length")
    _within(submission.umask, 0, 0o777, "the umask")
    _within(len(submission.courier), 0, limits.MAX_NAME_CHARS, "the courier's name's length")
    _within(len(submission.after), 0, limits.MAX_DEPENDENCIES, "the number of dependencies")
    own = sum(len(part.own_inputs) for part in submission.parts)
    _within(own, 0, limits.MAX_JOBS_WITH_OWN_INPUTS, "the number of jobs with inputs of their own")
    if submission.max_running is not None:
        _within(submission.max_running, 1, limits.MAX_JOBS, "max_running")
    if submission.callback:
        _check_callback(submission.callback)
    _check_environment(submission.environment)
    _require("\0" not in "".join(submission.environment.values()), "a variable holds a NUL byte")
    inherited_bytes = sum(len(k) + len(v) for k, v in submission.environment.items())
    for part in submission.parts:
        _check_part(part, inherited_bytes)
    count = sum(part.count for part in submission.parts)
    _within(count, 1, limits.MAX_JOBS, "the number of jobs in one submission")
    return submission


def check_visit(argv: Sequence[str], term: str, callback: Callback) -> None:
    _require(bool(argv and argv[0]), "the command is empty")
    size = sum(_longest_length(word, {}) + 1 for word in (*argv, term))
    _within(size, 0, limits.MAX_JOB_BYTES, "the size of the command")
    _check_callback(callback)


def check_changes(job: JobSpec, changes: Changes) -> None:
    """Whether the job would pass with the changes made."""
    changed = with_changes(job, changes)
    _check_settings(changed)
    _require("\0" not in changed.name, "the name holds a NUL byte")
    texts = (changed.requirements, changed.rank, *changed.attrs.values())
    _check_length(sum(len(outline(text)) for text in texts))
    expressions = {"Requirements": changes.requirements, "Rank": changes.rank, **changes.attrs}
    for name, text in expressions.items():
        if text is not None:
            checked_expression(text, name)


def checked_expression(text: str, what: str) -> Expr:
    _within(len(text), 0, limits.MAX_EXPRESSION_CHARS, f"the length of {what}")
    try:
        expression = parse_expr(text)
    except ParseError as error:
        fix = "text needs double quotes inside the shell's own, as in 'OpSys == \"LINUX\"'"
        cause = f"{what} is not a ClassAd expression: {error}"
        raise InputError(cause, fix=fix * text.rstrip()[-1:].isalnum()) from None
    if unknown := sorted(expression.unknown_functions):
        raise InputError(f"{what} calls {unknown[0]}(), which qyard does not have")
    return expression


def check_reference(reference: str) -> None:
    if not (source := references.source(reference)) or "\0" in reference:
        fix = "write $$(NAME), $$(NAME:DEFAULT) or $$([EXPRESSION]); $$(DOLLARDOLLAR) gives $$"
        raise InputError(f"{reference[:100]!r} names no attribute of a node", fix=fix)
    checked_expression(source, reference[:100])


def travelling_references(job: JobSpec) -> list[str]:
    """The references in the names of files that would be carried to the node or back."""
    if (transfer := job.transfer) is None:
        return []
    texts = [job.cwd, job.stdin, job.stdout, job.stderr, job.image, *job.argv[: transfer.program]]
    texts += (*transfer.inputs, *(transfer.outputs or ()), *(transfer.checkpoint_files or ()))
    texts += (text for pair in transfer.remaps for text in pair)
    names = (name for text in texts if isinstance(text, tuple) for name in text[1::2])
    return [name for name in names if name.startswith(MATCHED)]


def check_attribute_name(name: str) -> None:
    if not re.fullmatch(_NAME, name):
        fix = "use letters, digits and _, and do not begin with a digit"
        raise InputError(f"{name!r} cannot name an attribute", fix=fix)


def check_requests(requests: Mapping[str, int], time_limit_s: float | None) -> None:
    for name, amount in requests.items():
        check_attribute_name(name)
        _require(name == name.lower(), f"the resource {name} must be named in lower case")
        _within(amount, int(name == "cpus"), limits.MAX_REQUEST, f"the request for {name}")
    if share := requests.get(GPU_SHARE):
        _within(share, 1, WHOLE_GPU - 1, "a share of a GPU, in thousandths,")
        _require(not requests.get(GPUS), "a job takes whole GPUs or a share of one, not both")
    if time_limit_s is not None:
        _within(time_limit_s, 0.001, limits.MAX_TIME_S, "the time limit in seconds")


def _check_callback(callback: Callback) -> None:
    _within(
        len(callback.addresses), 0, limits.MAX_NAME_CHARS, "the number of a callback's addresses"
    )
    for _, port in callback.addresses:
        _within(port, 1, 65_535, "a callback's port")
    for text in (callback.secret, callback.host, *(host for host, _ in callback.addresses)):
        _within(len(text), 0, limits.MAX_NAME_CHARS, "the length of a callback's secret or host")


def _check_part(part: Part, inherited_bytes: int) -> None:
    job = part.job
    _within(part.repeat, 1, limits.MAX_JOBS, "the number of jobs in one submission")
    _within(len(part.array), 0, limits.MAX_ARRAY_RANGES, "the number of ranges in an array")
    for start, stop, step in part.array:
        _require(
            max(abs(start), abs(stop), abs(step)) < 1 << 60, "an array's numbers are too large"
        )
        _require(bool(step and range(start, stop, step)), "a range of the array is empty")
    _require(not (part.array and part.items), "a part has both an array and items")
    same_length = all(len(column) == len(part.items) > 0 for column in part.columns)
    _require(same_length, "each column needs one cell for each item")
    _check_settings(job)
    _check_parallel(job)
    _within(
        len(job.retry_memory), 0, limits.MAX_MEMORY_RETRIES, "the number of sizes to retry with"
    )
    for before, size in pairwise((0, *job.retry_memory)):
        _require(before < size, "the sizes to retry with must rise, as in 2G,4G,8G")
        _within(size, 1, limits.MAX_REQUEST, "a size to retry with")

    longest = {str(place): max(column, key=len) for place, column in enumerate(part.columns)}
    longest |= dict.fromkeys(NAMED_VARIABLES[:3], "0" * 10)
    longest |= {MEMBER: "0" * 10} if job.parallel else {}
    _within(len(job.references), 0, references.MAX_REFERENCES, "the number of kinds of $$()")
    _check_length(sum(map(len, job.references)))
    for reference in job.references:
        check_reference(reference)
        longest[reference] = reference
    if job.references and (moving := travelling_references(job)):
        raise InputError(f"{moving[0]} names a file that travels, and those are settled at submit")
    if part.items or part.array:
        longest |= dict.fromkeys(("item", "stem"), max(part.items, key=len, default="0" * 20))
    size = inherited_bytes + len(longest.get("item", ""))
    if job.script:
        size += _check_script(job.script)
        longest |= _script_variables(job, has_items="item" in longest)
    size += sum(_longest_length(text, longest) for text in _texts(job))
    size += sum(len(longest[str(place)]) for place in range(len(part.columns)))
    _within(size, 0, limits.MAX_JOB_BYTES, "the size of a job's arguments and environment")
    for cells in (part.items, *part.columns):
        _require("\0" not in "".join(cells), "an item holds a NUL byte")

    values = variables(1, 0, *part.row(0))
    _require(fill(job.cwd, values).startswith("/"), "the working directory must be absolute")
    _check_urls(job, values)
    if job.transfer or part.own_inputs:
        _check_files(part, values)
    expressions = {"Requirements": job.requirements, "Rank": job.rank, **job.attrs}
    expressions |= {request_attribute(name): text for name, text in job.formulas.items()}
    _check_length(sum(_longest_length(text, longest) for text in expressions.values()))
    for name, text in expressions.items():
        checked_expression(fill(text, values), name)


def _check_parallel(job: JobSpec) -> None:
    if parallel := job.parallel:
        _within(parallel.members, 1, limits.MAX_MEMBERS, "the number of a parallel job's nodes")
        _within(len(parallel.alike), 0, limits.MAX_ALIKE, "the number of attributes to agree in")
        _require(not job.universe, f"a job of the {job.universe} universe cannot be parallel")
        for name in parallel.alike:
            check_attribute_name(name)


def _check_script(script: Script) -> int:
    """Returns its size."""
    _require(bool(script.interpreter and script.interpreter[0]), "the script has no interpreter")
    _check_environment(script.variables)
    texts = (script.text, *script.interpreter, *script.variables, *script.variables.values())
    return sum(_longest_length(text, {}) for text in texts)


def _script_variables(job: JobSpec, *, has_items: bool) -> dict[str, str]:
    paths = (path for path in (job.stdin, job.stdout, job.stderr) if isinstance(path, tuple))
    found = (re.fullmatch(SCRIPT_VARIABLE, name) for path in paths for name in path[1::2])
    known = (m[0] for m in found if m and (has_items or m[1] not in ("item", "digit")))
    return {name: "0" * 20 for name in known if name != "item"}


def _check_urls(job: JobSpec, values: Mapping[str, str]) -> None:
    check_image_url(fill(job.image, values))
    for name in ("stdin", "stdout", "stderr", "log"):
        refuse_url(fill(getattr(job, name) or "", values), name)
    for text in job.transfer.inputs if job.transfer else ():
        if is_url(path := fill(text, values)):
            check_input_url(path)


def _check_files(part: Part, values: Mapping[str, str]) -> None:
    transfer = part.job.transfer
    if transfer is None or len(part.own_inputs) not in (0, part.count):
        raise InputError("own_inputs needs a transfer, and one list for each job")
    _require(not transfer.workdir or is_inside(transfer.workdir), "workdir is not in the sandbox")
    for entries in (transfer.frozen, *part.own_inputs):
        _within(len(entries), 0, limits.MAX_INPUTS, "the number of a job's inputs")
        check_entries(entries, ("file", "tree", "url"))
        for entry in entries:
            is_known = not entry.role or (
                entry.role in ("program", "stdin", "image") and entry.kind == "file"
            )
            _require(is_known, f"an input cannot have the role {entry.role}")
    _within(len(transfer.outputs or ()), 0, limits.MAX_INPUTS, "the number of a job's outputs")
    _within(len(transfer.remaps), 0, limits.MAX_INPUTS, "the number of a job's remaps")
    Outputs(part.job, values).check()


def _longest_length(text: Text, longest: Mapping[str, str]) -> int:
    pieces = (text,) if isinstance(text, str) else text
    known = len(pieces) % 2 and all(source_of(name) in longest for name in pieces[1::2])
    _require(bool(known), "a text names a variable that its jobs do not have")
    _require("\0" not in "".join(pieces), "an argument, path or value holds a NUL byte")
    lengths = (len(longest[name]) if name in longest else _LONGEST_DERIVED for name in pieces[1::2])
    return sum(map(len, pieces[::2])) + sum(lengths)


def _check_length(length: int) -> None:
    _within(length, 0, limits.MAX_EXPRESSION_CHARS, "the length of a job's expressions")


def _check_settings(job: JobSpec) -> None:
    _require(bool(job.argv and job.argv[0]), "the command is empty")
    _require("cpus" in job.requests, "a job must request cpus")
    check_requests(job.requests, job.time_limit_s)
    _within(job.retries, 0, limits.MAX_RETRIES, "the number of retries")
    _within(job.begin_at, 0, LAST_MOMENT, "the date to begin at")
    _within(job.priority, -(1 << 31), (1 << 31) - 1, "the priority")
    _within(len(job.name), 0, limits.MAX_NAME_CHARS, "the name's length")
    _check_environment(job.env)
    check_requests(dict.fromkeys(job.formulas, 1), None)
    _require(GPU_SHARE not in job.formulas, "a share of a GPU is asked for as gpus")
    requested = {request_attribute(name).lower() for name in (*job.requests, *job.formulas)}
    for name in job.attrs:
        check_attribute_name(name)
        _require(name.lower() not in RESERVED, f"the attribute {name} is set by the pool")
        _require(name.lower() not in requested, f"the attribute {name} is set by the request")


def _check_environment(environment: Mapping[str, object]) -> None:
    for name in environment:
        usable = name and "=" not in name and "\0" not in name
        _require(bool(usable), f"{name!r} cannot name an environment variable")


def _texts(job: JobSpec) -> Iterator[Text]:
    yield from (*job.argv, job.cwd, job.stdin, job.stdout or "", job.stderr or "", job.image)
    yield from (*job.env, *job.env.values(), job.requirements, job.rank, *job.attrs.values())
    yield from (job.log, job.log_notes, job.log_user_notes)
    if transfer := job.transfer:
        yield from (*transfer.inputs, *(transfer.outputs or ()), *(transfer.checkpoint_files or ()))
        yield from (text for pair in transfer.remaps for text in pair)


def _require(condition: bool, cause: str) -> None:
    if not condition:
        raise InputError(cause)


def _within(value: float, low: float, high: float, what: str) -> None:
    if value > high:
        raise InputError(f"{what} is {value:,}, and the limit is {high:,}")
    if not value >= low:
        raise InputError(f"{what} is {value:,}, and must be at least {low:,}")
