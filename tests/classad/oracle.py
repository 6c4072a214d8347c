"""Asking HTCondor's own library and ours the same question."""

import importlib
import importlib.util

from qyard import classad
from tests.data import need


def _describe(value):
    """Each library describes a value itself, since the bindings convert values their own way."""
    return f"""(isUndefined({value}) ? "undefined" : isError({value}) ? "error"
        : isString({value}) ? string(splitUserName(strcat("@", {value})))
        : isRelTime({value}) ? string(splitTime({value})) : strcat("is ", {value}))"""


PROBE = f"""isReal(probed) ? probed : strcat({_describe("probed")},
    isList(probed) ? strcat({_describe("probed[0]")}, {_describe("probed[1]")}) : "")"""


def load():
    need(importlib.util.find_spec("classad2"), "the htcondor package")
    importlib.import_module("htcondor2")  # It adds the string-list functions.
    return importlib.import_module("classad2")


def theirs(oracle, text, my="[]", target=None):
    try:
        ad = oracle.ClassAd(f"[probed = {text}; probe = {PROBE}; {my[1:]}")
    except oracle.ClassAdException:
        return "syntax"
    try:
        return ad.lookup("probe").eval(ad, *[oracle.ClassAd(target)] if target else [])
    except (oracle.ClassAdException, RuntimeError):  # Some errors end its whole evaluation.
        return "error"


def ours(text, my="[]", target=None):
    try:
        ad = classad.parse_ad(f"[probed = {text}; {my[1:]}")
    except classad.ParseError:
        return "syntax"
    return classad.evaluate(PROBE, ad, target and classad.parse_ad(target))


def disagreements(oracle, texts, *ads):
    results = [(text, ours(text, *ads), theirs(oracle, text, *ads)) for text in texts]
    return [result for result in results if repr(result[1]) != repr(result[2])]
