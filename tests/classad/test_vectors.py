"""Expressions whose values were recorded from HTCondor."""

import json
from datetime import datetime, timedelta

from qyard import classad
from tests.data import shared_data

PLAIN_TYPES = {bool: "bool", int: "int", str: "string"}


def recorded_form(value):
    if value is classad.UNDEFINED or value is classad.ERROR:
        return {"type": str(value), "value": None}
    if isinstance(value, list):
        return {"type": "list", "value": [recorded_form(item) for item in value]}
    if isinstance(value, datetime):
        return {"type": "abstime", "value": value.isoformat().replace("+00:00", "-00:00")}
    if isinstance(value, timedelta):
        return {"type": "reltime", "value": value.total_seconds()}
    if isinstance(value, float):
        return {"type": "real", "value": repr(value)}
    return {"type": PLAIN_TYPES.get(type(value), "ad"), "value": value}


def expected_form(vector):
    convert = {
        "real": lambda value: repr(float(value)),
        "list": lambda items: [expected_form(item) for item in items],
        "ad": classad.parse_ad,
    }.get(vector["type"], lambda value: value)
    return {"type": vector["type"], "value": convert(vector["value"])}


def test_every_vector_agrees():
    lines = shared_data("classad/expressions.jsonl").read_text().splitlines()
    wrong = []
    for vector in map(json.loads, lines):
        try:
            expr = classad.parse_expr(vector["expr"])
        except classad.ParseError:
            got = {"type": "syntax", "value": None}
        else:
            ads = [vector.get(side) and classad.parse_ad(vector[side]) for side in ("my", "target")]
            got = recorded_form(classad.evaluate(expr, *ads))
        if got != expected_form(vector):
            wrong.append((vector["expr"], got, expected_form(vector)))
    assert wrong == []
    assert len(lines) > 1500
