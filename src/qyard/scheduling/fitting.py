"""What a job takes and is told on one node, where that cannot be read off its spec."""

from collections.abc import Callable, Mapping
from functools import lru_cache

from msgspec import Struct

from qyard.classad import ERROR, UNDEFINED, Ad, Expr, Trace, is_true, parse_expr, unparse
from qyard.classad.limits import MAX_STEPS
from qyard.model import concurrency, references
from qyard.model.matching import AVAILABLE_GPUS, REQUIRE_GPUS
from qyard.model.resources import (
    GPU_PREFIX,
    GPU_REQUESTS,
    LOCAL_JOBS,
    Amounts,
    as_attributes,
    as_request,
    request_attribute,
)
from qyard.model.spec import JobSpec

MAX_QUOTED_CHARS = 100
ON_SUBMIT_HOST = "TARGET.Machine == MY.SubmitHost"

_SUITED = parse_expr(f"evalInEachContext(MY.{REQUIRE_GPUS}, TARGET.{AVAILABLE_GPUS})")
_GPU_IDS = parse_expr(f"evalInEachContext(string(Id), TARGET.{AVAILABLE_GPUS})")

Tracer = Callable[[Expr, Ad], Trace]  # Evaluates in the job's ad, against that ad of the node.


class Extras(Struct, frozen=True):
    """What must be worked out for a job, node by node."""

    formulas: tuple[str, ...] = ()  # Resources.
    references: tuple[str, ...] = ()
    chooses_gpus: bool = False
    has_limits: bool = False
    is_local: bool = False
    group: str = ""  # Whose limits it draws on, if not those of its owner's usual group.
    guest: str = ""  # Its owner upstream.

    def roots(self) -> set[str]:
        """The lower-case names of the job's attributes that this reads first."""
        names = {request_attribute(resource).lower() for resource in self.formulas}
        for reference in self.references:
            names |= references.expression(reference).references
        switched = {
            REQUIRE_GPUS: self.chooses_gpus,
            concurrency.LIMITS: self.has_limits,
            "SubmitHost": self.is_local,
        }
        return names | {name.lower() for name, is_on in switched.items() if is_on}


PLAIN = Extras()


def extras_of(job: JobSpec) -> Extras:
    if not (job.formulas or job.references or job.attrs or job.universe):
        return PLAIN
    names = set(map(str.lower, job.attrs))
    switches = (REQUIRE_GPUS.lower() in names, concurrency.LIMITS.lower() in names)
    extras = Extras(tuple(sorted(job.formulas)), job.references, *switches, bool(job.universe))
    return PLAIN if extras == PLAIN else extras


class Fit:
    """`takes` is what the job would claim. It cannot run there if anything is `lacking`."""

    def __init__(
        self, extras: Extras, requests: dict[str, int], node: Ad, total: Amounts, trace: Tracer
    ) -> None:
        self.takes = dict(requests)
        self.matched: dict[str, str] = {}
        self.lacking: dict[str, str] = {}  # From a condition to what is wrong with it.
        self._node, self._trace, self._steps = node, trace, 0
        for resource in extras.formulas:
            self._size(resource)
        if extras.is_local:
            self._stay_at_home(total)
        if extras.chooses_gpus and any(map(self.takes.get, GPU_REQUESTS)):
            self._rule_out_gpus(total)
        if extras.has_limits:
            self._count_limits()
        if extras.references:
            self._fill_in(extras.references)

    def _ask(self, expr: Expr, node: Ad) -> object:
        """All of them together get the steps of one evaluation, and at worst of two."""
        if self._steps > MAX_STEPS:
            return ERROR
        trace = self._trace(expr, node)
        self._steps += trace.steps
        return trace.value

    def _size(self, resource: str) -> None:
        name = request_attribute(resource)
        value = self._ask(_own(name), self._node)
        if (amounts := as_request(resource, value)) is None:
            self.lacking[f"{name} is an amount"] = f"{name} is {_quoted(value)} there"
        else:
            self.takes |= amounts

    def _stay_at_home(self, total: Amounts) -> None:
        if not is_true(self._ask(parse_expr(ON_SUBMIT_HOST), self._node)):
            host = self._ask(_own("SubmitHost"), self._node)
            self.lacking[ON_SUBMIT_HOST] = (
                f"its universe runs on the submit host, so {host} needs a node: start qd there"
            )
        if total.get(LOCAL_JOBS):
            special = {n: a for n, a in self.takes.items() if n not in ("memory", "disk")}
            self.takes = special | {"cpus": 0, LOCAL_JOBS: 1}

    def _rule_out_gpus(self, total: Amounts) -> None:
        ids, verdicts = self._ask(_GPU_IDS, self._node), self._ask(_SUITED, self._node)
        pairs = zip(_listed(ids), _listed(verdicts), strict=False)
        suited = {f"{GPU_PREFIX}{gpu}" for gpu, verdict in pairs if is_true(verdict)}
        self.takes |= {n: 0 for n in total if n.startswith(GPU_PREFIX) and n not in suited}

    def _count_limits(self) -> None:
        value = self._ask(_own(concurrency.LIMITS), self._node)
        amounts = concurrency.amounts(value) if isinstance(value, str) else None
        if amounts is None and value is not UNDEFINED:
            name = concurrency.LIMITS
            self.lacking[f"{name} is a list of names"] = f"{name} is {_quoted(value)} there"
        self.takes |= amounts or {}

    def _fill_in(self, wanted: tuple[str, ...]) -> None:
        # As in a dynamic slot's ad, Cpus and the like are the job's own part of the node.
        own = {name: n for name, n in as_attributes(self.takes).items() if n and name in self._node}
        slot = self._node.overlay(own)
        for reference in wanted:
            if references.names_gpus(reference) and own.get("GPUs"):
                continue  # They are chosen with each attempt.
            value = self._ask(references.expression(reference), slot)
            text = references.default(reference) if value is UNDEFINED else _as_text(value)
            if text is None:
                wrong = f"{reference} is {_quoted(value)} there"
                advice = "; $$(NAME:DEFAULT) does without" * references.is_plain(reference)
                self.lacking[f"{reference} has a value"] = wrong + advice
            else:
                self.matched[reference] = text


def with_gpus(matched: Mapping[str, str], job: JobSpec, gpus: Mapping[str, int]) -> dict[str, str]:
    named = filter(references.names_gpus, job.references)
    return dict.fromkeys(named, ",".join(gpus)) | dict(matched)


@lru_cache(maxsize=256)
def _own(name: str) -> Expr:
    return parse_expr(f"MY.{name}")


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _as_text(value: object) -> str | None:
    text = value if isinstance(value, str) else unparse(value)
    is_usable = value is not ERROR and len(text) <= references.MAX_VALUE_CHARS and "\0" not in text
    return text if is_usable else None


def _quoted(value: object) -> str:
    return unparse(value)[:MAX_QUOTED_CHARS]
