"""Requests that are expressions. Those that read only the job's constants become numbers."""

from collections.abc import Mapping

from qyard import classad
from qyard.formats.decoding import shown
from qyard.model.errors import InputError
from qyard.model.resources import as_attributes, as_request, request_attribute
from qyard.model.text import Text

# A request that is one word is far more often a slip, unless it is the job's own or one of these.
_LIKELY_WORDS = frozenset(
    {"memoryusage", "diskusage", "requestcpus", "requestmemory", "requestdisk", "requestgpus"}
    | {
        prefix + name
        for prefix in ("", "total", "detected")
        for name in ("cpus", "memory", "disk", "gpus")
    }
)


def is_formula(text: str) -> bool:
    try:
        return bool(classad.parse_expr(classad.with_plain_backslashes(text)).references)
    except classad.ParseError:
        return False


def settle(
    written: Mapping[str, tuple[str, str]], requests: dict[str, int], attrs: Mapping[str, Text]
) -> dict[str, str]:
    """Adds what is known now to `requests`, and returns the rest. `written` has text and place."""
    texts = {name: text for name, text in attrs.items() if isinstance(text, str)}
    texts |= {request_attribute(resource): text for resource, (text, _) in written.items()}
    known: dict[str, object] = {f"Request{n}": a for n, a in as_attributes(requests).items()}
    job = classad.Ad(known | {name: classad.parse_expr(text) for name, text in texts.items()})
    words, memo, left = _LIKELY_WORDS.union(map(str.lower, attrs)), classad.Memo(), {}
    for resource, (text, where) in written.items():
        trace = memo.trace(classad.parse_expr(text), job, classad.Ad(), now=0)
        is_open = trace.theirs or trace.reads_clock or not all(name in job for name in trace.mine)
        if is_open and (not text.isidentifier() or text.lower() in words):
            left[resource] = text
        elif (amounts := as_request(resource, trace.value)) is not None:
            requests |= amounts
        else:
            what = "a size" if resource in ("memory", "disk") else "a whole number"
            found = classad.unparse(trace.value)[:100]
            cause = f"request_{resource} must be {what}, not {shown(text)}, which is {found}"
            raise InputError(cause, fix="write a number, or define what it reads", where=where)
    return left
