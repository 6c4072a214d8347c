"""From the commands' settings to a job's spec."""

from collections.abc import Sequence
from typing import Any

from qyard.formats.condor.meanings import matched, parallel, wishes
from qyard.formats.condor.meanings.growth import retry_sizes
from qyard.formats.condor.meanings.policy import settle_policy
from qyard.formats.condor.meanings.requests import settle
from qyard.formats.condor.meanings.settings import Command
from qyard.formats.condor.meanings.transfers import transfer_from
from qyard.model.resources import GPU_REQUESTS, GPUS, gpu_request
from qyard.model.spec import JobSpec
from qyard.model.text import Text


def job_spec(settings: Sequence[tuple[Command, Any, Sequence[Text]]], cwd: str) -> JobSpec:
    """One spec from each command's shared value and texts."""
    fields: dict[str, Any] = {"cwd": cwd}
    argv: list[Text] = []
    copied: dict[str, Text] = {}
    env: dict[str, Text] = {}
    attrs: dict[str, Text] = {}
    transfers, growth, formulas, wished = {}, {}, {}, {}
    policy: dict[str, tuple[Text, str]] = {}
    requests = {"cpus": 1}
    for command, value, texts in settings:
        if value is None and not texts:
            continue
        match command.field:
            case "executable":
                argv[:0] = texts
            case "arguments":
                argv += texts
            case "environment":
                env = dict(zip(value, texts, strict=True))
            case "getenv" if isinstance(value, bool):
                fields["inherit_env"] = value
            case "getenv":
                copied = dict(value)
            case "request" if isinstance(value, str):
                formulas[command.detail] = value, command.where
            case "request" if command.detail == GPUS:
                requests |= gpu_request(value)
            case "request" if isinstance(value, tuple):
                requests["memory"] = value[0]
                growth["list"] = value[1:], command.where
            case "growth":
                growth.setdefault(command.detail, (value, command.where))
            case "request":
                requests[command.detail] = value
            case "transfer":
                transfers[command.detail] = value, texts, command.where
            case "wish":
                wished[command.detail] = value, command.where
            case "attribute":
                attrs[command.detail] = texts[0]
            case "policy expression" | "policy number" | "policy word":
                policy[command.detail] = texts[0] if texts else str(value), command.where
            case field:
                fields[field] = texts[0] if texts else value
    if policy:
        settle_policy(policy, fields, attrs)
    fields["transfer"] = None if "universe" in fields else transfer_from(transfers)
    matched.settle(fields, [(texts, command.where) for command, _, texts in settings], argv[0])
    if "members" in fields:
        parallel.settle(fields, attrs, settings)
    if formulas:
        fields["formulas"] = settle(formulas, requests, attrs)
    if wished:
        has_gpus = any(name in requests or name in formulas for name in GPU_REQUESTS)
        own = set(map(str.lower, attrs))
        attrs |= {
            n: t for n, t in wishes.settle(wished, fields, has_gpus).items() if n.lower() not in own
        }
    if growth:
        fields["retry_memory"] = retry_sizes(requests.get("memory", 0), growth)
    return JobSpec(argv=tuple(argv), env=copied | env, requests=requests, attrs=attrs, **fields)
