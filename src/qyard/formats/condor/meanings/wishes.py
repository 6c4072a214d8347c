"""The commands about GPUs, concurrency limits and accounting, which all become attributes."""

import getpass
import re
from collections.abc import Mapping
from typing import Any

from qyard.classad import unparse, with_plain_backslashes
from qyard.formats.decoding import shown
from qyard.model import concurrency
from qyard.model.errors import InputError
from qyard.model.matching import ACCOUNTING_GROUP, NICE_GROUP, REQUIRE_GPUS
from qyard.model.text import Text
from qyard.model.units import MIB, parse_size
from qyard.model.validation import checked_expression

# By what each sets. Of several spellings in one file, the first here wins.
SPELLINGS = {
    REQUIRE_GPUS: "my.requiregpus require_gpus requiregpus",
    "GPUsMinCapability": "gpus_minimum_capability gpusmincapability",
    "GPUsMaxCapability": "gpus_maximum_capability gpusmaxcapability",
    "GPUsMinMemory": "gpus_minimum_memory gpusminmemory",
    "GPUsMinRuntime": "gpus_minimum_runtime gpusminruntime",
    "limits": "concurrency_limits concurrencylimits",
    "limits expression": "concurrency_limits_expr concurrencylimitsexpr",
    ACCOUNTING_GROUP: "my.accountinggroup",
    "AcctGroup": "accounting_group accountinggroup",
    "AcctGroupUser": "accounting_group_user acctgroupuser",
    "nice": "nice_user niceuser",
}
# The property of a GPU that each bounds.
GPU_BOUNDS = {
    "GPUsMinCapability": "Capability >=",
    "GPUsMaxCapability": "Capability <=",
    "GPUsMinMemory": "GlobalMemoryMb >=",
    "GPUsMinRuntime": "MaxSupportedVersion >=",
}
ABOUT_GPUS = [("wish", detail) for detail in (REQUIRE_GPUS, *GPU_BOUNDS)]


def read_wish(detail: str, name: str, text: str) -> str:
    """An expression, or for a group or its user the name."""
    if detail in ("AcctGroup", "AcctGroupUser"):
        if not re.fullmatch(r'[^\s"]{1,200}', word := text.strip('"')):
            raise InputError(f"{shown(text)} is no name for {name}", fix="write one word")
        return word
    if detail == "limits":
        if concurrency.amounts(text) is None:
            fix = f"write up to {concurrency.MAX_LIMITS} such as database, matlab:2, large.licence"
            raise InputError(f"{shown(text)} is no list of concurrency limits", fix=fix)
        return unparse(",".join(concurrency.words(text)))
    if detail == "GPUsMinMemory" and re.fullmatch(r"[0-9.]+\s*[A-DF-Za-df-z]*", text):
        return str(parse_size(text, unit=MIB))
    if detail == "GPUsMinRuntime" and (version := re.fullmatch(r"(\d{1,3})(?:\.(\d\d?))?", text)):
        return str(int(version[1]) * 1000 + int(version[2] or 0) * 10)
    checked_expression(text := with_plain_backslashes(text), name)
    return text


def settle(
    given: Mapping[str, tuple[Any, str]], fields: dict[str, Any], has_gpus: bool
) -> dict[str, Text]:
    """The attributes, from each command's value and place. It may add to the spec's `fields`."""
    values = {detail: value for detail, (value, _) in given.items()}
    attrs: dict[str, Text] = {**_gpu_attributes(values)} if has_gpus else {}
    if "limits" in values and "limits expression" in values:
        cause = "concurrency_limits and concurrency_limits_expr cannot be used together"
        raise InputError(cause, fix="remove one", where=given["limits"][1])
    if limits := values.get("limits") or values.get("limits expression"):
        attrs[concurrency.LIMITS] = limits
    group = values.get("AcctGroup") or (NICE_GROUP if values.get("nice") else None)
    if group or "AcctGroupUser" in values:
        user = values.get("AcctGroupUser") or getpass.getuser()
        attrs |= {"AcctGroup": unparse(group)} if group else {}
        attrs["AcctGroupUser"] = unparse(user)
        attrs[ACCOUNTING_GROUP] = unparse(f"{group}.{user}" if group else user)
    if ACCOUNTING_GROUP in values:
        attrs[ACCOUNTING_GROUP] = values[ACCOUNTING_GROUP]
    if values.get("nice") or group == NICE_GROUP:
        fields["preemptible"] = True
    return attrs


def _gpu_attributes(values: Mapping[str, str]) -> dict[str, str]:
    """As in HTCondor, a bound gives way to a require_gpus that reads the same property."""
    attrs, own = (
        {name: values[name] for name in GPU_BOUNDS if name in values},
        values.get(REQUIRE_GPUS),
    )
    read = checked_expression(own, REQUIRE_GPUS).references if own else frozenset()
    bounds = (f"{GPU_BOUNDS[name]} {name}" for name in attrs)
    clauses = [clause for clause in bounds if clause.split()[0].lower() not in read]
    if own:
        clauses.insert(0, f"({own})" if clauses and re.search(r"\|\||\?", own) else own)
    return attrs | ({REQUIRE_GPUS: " && ".join(clauses)} if clauses else {})
