"""qs eval: tries out a ClassAd expression. It needs no pool."""

import argparse
import json
import sys
import time
from itertools import islice

from qyard import classad
from qyard.classad import Ad, Expr, ParseError, Trace
from qyard.classad.functions import NAMES
from qyard.classad.scalars import to_bytes
from qyard.classad.scope import BUILT_IN_NAMES, WHOLE_AD
from qyard.cli import program
from qyard.formats.decoding import display_name, read_text
from qyard.model.errors import InputError, QyardError, suggestion

_MOST_NOTES = 5


def eval(words: list[str]) -> int:
    arguments = _read_arguments(words)
    try:
        expr = classad.parse_expr(" ".join(arguments.expr))
    except ParseError as error:
        fix = "put it in single quotes for the shell, as in qs eval 'OpSys == \"LINUX\"'"
        raise InputError(f"that is not a ClassAd expression: {error}", fix=fix) from None
    my = Ad() if arguments.my is None else _read_ad(arguments.my)
    target = None if arguments.target is None else _read_ad(arguments.target)
    trace = classad.Memo(seed=time.time_ns()).trace(expr, my, target, now=time.time())
    if trace.hit_limit:
        cause = "the expression takes too much work, or goes too deep, and was stopped"
        raise QyardError(cause, fix="look for a slow pattern, or attributes that use each other")
    if arguments.json:
        print(json.dumps(classad.to_json(Ad({"value": trace.value}))["value"]))
    else:
        sys.stdout.buffer.write(to_bytes(classad.unparse(trace.value) + "\n"))  # In any locale.
    for note in _notes(expr, trace, [*my, *(target or ())]):
        program.say(f"qs: {note}")
    return 0


def _read_arguments(words: list[str]) -> argparse.Namespace:
    parser = program.Parser(
        "qs eval",
        "Print the value of a ClassAd expression.",
        "EXPR [--my FILE] [--target FILE] [--json]",
        "qs eval 'TARGET.Memory >= RequestMemory' --my job.ad --target node.ad",
    )
    parser.add_argument("expr", metavar="EXPR", nargs="+", help="the expression")
    parser.add_argument("--my", metavar="FILE", help="its own ad, in any form; - reads stdin")
    parser.add_argument("--target", metavar="FILE", help="the other ad of the match")
    parser.add_argument("--json", action="store_true", help="print the value as JSON")
    # With a blank in front, an expression such as -Memory is not taken for an option.
    arguments = parser.read([f" {word}" if _is_negation(word) else word for word in words])
    if arguments.my == arguments.target == "-":
        parser.error("only one of --my and --target can read stdin")
    return arguments


def _is_negation(word: str) -> bool:
    return word.startswith("-") and not word.startswith("--") and word not in ("-", "-h")


def _read_ad(path: str) -> Ad:
    name = display_name(path)
    try:
        ads = list(islice(classad.parse_ads(read_text(path)), 2))
    except ParseError as error:
        fix = "give Name = value lines, [Name = value; ...] or a JSON object"
        raise InputError(str(error), fix=fix, where=name) from None
    if len(ads) != 1:
        cause = f"the file holds {'several ads' if ads else 'no ad'}"
        fix = "give exactly one, with no empty line inside it, as from qs jobs ID --long"
        raise InputError(cause, fix=fix, where=name)
    return ads[0]


def _notes(expr: Expr, trace: Trace, present: list[str]) -> list[str]:
    """The likely reasons for `error` or `undefined`."""
    if trace.value is classad.ERROR:
        kind, missing, known = "function", expr.unknown_functions, NAMES
    elif trace.value is classad.UNDEFINED:
        found = {WHOLE_AD, *BUILT_IN_NAMES, *map(str.lower, present)}
        kind, missing, known = "attribute", (trace.mine | trace.theirs) - found, present
    else:
        return []
    return [
        f"there is no {kind} {name!r}; {suggestion(name, known)}".removesuffix("; ")
        for name in sorted(missing)[:_MOST_NOTES]
    ]
