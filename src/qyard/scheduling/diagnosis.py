"""One job against the nodes, clause by clause: who says no, and what would change that."""

import copy
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from qyard.classad import Ad, Expr, Trace, clauses, evaluate, is_true, parse_expr, unparse
from qyard.model.concurrency import LIMITS
from qyard.model.job_ad import NEEDS_APPTAINER, varying_attributes
from qyard.model.matching import (
    ACCOUNTING_GROUP,
    AVAILABLE_GPUS,
    REQUIRE_GPUS,
    RUN_TIME,
    SUSPEND_TIME,
    overlap,
)
from qyard.model.orders import FOREVER_MS
from qyard.model.pilot_terms import TIME_LEFT, UNSEEN
from qyard.model.ranges import RangeSet
from qyard.model.resources import (
    GPU_PREFIX,
    GPU_SHARE,
    GPUS,
    WHOLE_GPU,
    as_attributes,
    attribute_name,
    gpus_in,
    is_gpu,
    times_it_fits,
)
from qyard.model.spec import JobSpec
from qyard.model.units import format_seconds
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.fitting import Fit, extras_of
from qyard.scheduling.history import with_history
from qyard.scheduling.lineup import travels, why_homebound
from qyard.scheduling.manager import Manager
from qyard.scheduling.matcher import share_files, without
from qyard.scheduling.node_view import NodeView

MAX_GROUPS = 5
MAX_PARTS_COMPARED = 1_000
FIRST_COPIED = 64

JOB, NODE, POOL, SITE = "job", "node", "pool", "site"
SAME_FILES = "TARGET.FileSystemDomain == MY.FileSystemDomain"


class Refusal(NamedTuple):
    side: str
    text: str
    clause: Expr | None = None
    resource: str = ""
    is_passing: bool = False  # It read the clock or a figure such as the load.
    hit_limit: bool = False
    of_job: frozenset[str] = frozenset()  # The attributes that it read.
    problem: str = ""  # What is wrong, where the text is no clause that could be mended.

    @property
    def is_want(self) -> bool:
        return bool(self.resource) and not self.is_passing

    @property
    def cause(self) -> str:
        if self.problem:
            return self.problem
        if self.resource:
            return f"not enough {GPUS if self.resource == GPU_SHARE else self.resource}"
        if self.side == POOL:
            return "another FileSystemDomain, so it may not see the submit directory"
        if self.side == NODE:
            return "the node's policy refuses it" if self.clause else "reserved for another user"
        if self.text == NEEDS_APPTAINER:
            return "no Apptainer for its image"
        return "its Requirements " + ("are too slow" if self.hit_limit else "are not met")


class Diagnosis:
    def __init__(self, core: Manager, cluster: Cluster, proc: int, job: Ad | None = None) -> None:
        self.job = job = Ad(with_history(cluster, proc)) if job is None else job
        self.spec = spec = cluster.spec(proc)
        self.read_of_job: set[str] = set()
        self._lanes, self._proc = core.backlog.lanes_of(cluster), proc
        self._homebound = why_homebound(spec, is_foreground="Foreground" in job)
        self.refusals: dict[NodeView, list[Refusal]] = {}
        self._present, self._memo = core.present, core.matcher.memo
        self.takes: dict[NodeView, dict[str, int]] = {}
        self._extras, self._dropped = extras_of(spec), list[str]()
        self.pool_resources = core.rules.resources
        in_place = not (travels(spec) or spec.universe)
        self.trusts_shared_files = in_place and core.rules.shared_files
        self._needs_files = in_place and not core.rules.shared_files
        self._clauses = _conditions(job)
        self._varying = varying_attributes(cluster.locate(proc)[0], spec)

    def within_means_of(self, node: NodeView) -> "Diagnosis":
        """Of the same job, were it to ask for no more than the node has."""
        lesser, there = copy.copy(self), as_attributes(node.profile.resources)
        lacking = [one.resource for one in self.refusals[node] if one.is_want]
        names = as_attributes(dict.fromkeys(lacking, 0))
        lesser.job = self.job.overlay({f"Request{name}": there.get(name, 0) for name in names})
        lesser._dropped, lesser.refusals, lesser.takes = lacking, {}, {}
        return lesser

    def is_particular(self) -> bool:
        """Whether it was refused for something in which the jobs of its array differ."""
        found = (refusal for refusals in self.refusals.values() for refusal in refusals)
        return "requirements" in self._varying or any(
            overlap(r.of_job, self._varying) for r in found
        )

    def examine(self, node: NodeView) -> Iterator[None]:
        """Pauses after each evaluation, so that the caller can let others work."""
        if node.is_site:
            self.takes[node], self.refusals[node] = self.spec.requests, self._word_of(node)
            return
        total = node.profile.resources
        at_best = total | {name: WHOLE_GPU for name in total if name.startswith(GPU_PREFIX)}
        fit = self._fit(node)
        self.takes[node] = fit.takes
        found = [
            Refusal(JOB, self._clause(name), None, name, bool(times_it_fits({name: n}, at_best)))
            for name, n in without(fit.takes, self.pool_resources).items()
            if n and name not in self._dropped and not times_it_fits({name: n}, total)
        ]
        if not any(is_gpu(one.resource) and one.is_want for one in found):
            found += self._unsuited_gpus(node, fit, at_best)
        found += (Refusal(JOB, text, problem=problem) for text, problem in fit.lacking.items())
        yield
        if self._needs_files and not share_files(self.job, node.ad):
            found.append(Refusal(POOL, SAME_FILES))
        if node.only_owner not in ("", self.job["Owner"]):
            found.append(Refusal(NODE, f"Owner == {unparse(node.only_owner)}"))
        for side, conditions in ((JOB, self._clauses), (NODE, _conditions(node.ad))):
            for text, clause in conditions.items():
                trace = self.trace(clause, side, node)
                if not is_true(trace.value):
                    refusal = _refusal(side, text, clause, trace, node)
                    found.append(self._of_pilot(refusal, trace, node) if side == NODE else refusal)
                yield
        for name in (name for name in ("Suspend", "Evict") if name in node.ad):
            # A node takes no job that it would stop at once.
            my, now = node.ad.overlay({RUN_TIME: 0, SUSPEND_TIME: 0}), self._present.wall_s
            trace = self._memo.trace(clause := parse_expr(f"MY.{name}"), my, self.job, now=now)
            if is_true(trace.value):
                found.append(_refusal(NODE, f"!({unparse(my[name])})", clause, trace, node))
            yield
        self.refusals[node] = found

    def _of_pilot(self, refusal: Refusal, trace: Trace, node: NodeView) -> Refusal:
        """No waiting mends what a pilot lacks, though its time left is a reading."""
        if TIME_LEFT.lower() in trace.mine and isinstance(left_s := node.ad.get(TIME_LEFT), int):
            limit_s, left = self.spec.time_limit_s, format_seconds(max(0, left_s))
            need = f"it declares {format_seconds(limit_s)}" if limit_s else "jobs there take longer"
            problem = f"the pilot {node.name} has {left} left for a job, and {need}"
        elif UNSEEN.lower() in trace.mine:
            problem = f"the pilot {node.name} does not see {self.job['Iwd']}; --sandbox would do"
        else:
            return refusal
        return refusal._replace(is_passing=False, problem=problem)

    def _word_of(self, site: NodeView) -> list[Refusal]:
        """What it answered when the job was offered. One that was not asked may take it."""
        reason, is_passing = self._homebound, False
        if site.only_owner not in ("", self.job["Owner"]):
            reason = reason or "it is reserved for another user"
        lanes = (lane for lane in self._lanes if self._proc in lane.waiting)
        if not reason and (lane := next(lanes, None)) and lane.shape.id in site.pairings:
            pairing = site.pairings[lane.shape.id]
            reason, is_passing = pairing.reason, pairing.until_ms != FOREVER_MS
        text = f"{site.name}: {reason}"
        return [Refusal(SITE, text, is_passing=is_passing, problem=text)] if reason else []

    def _fit(self, node: NodeView) -> Fit:
        def trace(expr: Expr, slot: Ad) -> Trace:
            found = self._memo.trace(expr, self.job, slot, now=self._present.wall_s)
            self.read_of_job |= found.mine
            return found

        return Fit(self._extras, self.spec.requests, node.ad, node.profile.resources, trace)

    def _clause(self, name: str) -> str:
        if formula := self.spec.formulas.get(GPUS if name == GPU_SHARE else name):
            return f"TARGET.{attribute_name(name)} >= {formula}"
        return _resource_clause(name, self.spec.requests.get(name, 1))

    def _gpu_clause(self) -> str:
        """With the job's own numbers in place of their names."""

        def value(word: re.Match[str]) -> str:
            found = self.job.get(word[0])
            return unparse(found) if type(found) in (int, float) else word[0]

        text = re.sub(r'"[^"]*"|[\w.]+', value, unparse(self.job[REQUIRE_GPUS]))
        return f"GPUs with {text}"

    def _unsuited_gpus(self, node: NodeView, fit: Fit, at_best: dict[str, int]) -> list[Refusal]:
        wanted = {name: n for name, n in fit.takes.items() if is_gpu(name)}
        if not gpus_in(wanted) or not wanted.keys().isdisjoint(self._dropped):
            return []
        if times_it_fits(wanted, node.profile.resources):
            return []
        text, is_passing = self._gpu_clause(), bool(times_it_fits(wanted, at_best))
        problem = f"it needs {text}, and {node.name} has {_gpus_of(node.ad, self.job)}"
        return [Refusal(JOB, text, is_passing=is_passing, problem=problem)]

    def trace(self, expr: Expr, side: str, node: NodeView) -> Trace:
        my, target = (node.ad, self.job) if side == NODE else (self.job, node.ad)
        trace = self._memo.trace(expr, my, target, now=self._present.wall_s)
        self.read_of_job |= trace.theirs if side == NODE else trace.mine
        return trace

    def matching(self) -> list[NodeView]:
        return [node for node, refusals in self.refusals.items() if not refusals]

    def could_ever_run_on(self, node: NodeView) -> bool:
        return all(refusal.is_passing for refusal in self.refusals[node])

    def count_refused_by(self, side: str) -> int:
        return sum(any(one.side == side for one in found) for found in self.refusals.values())

    def causes(self) -> list[str]:
        """Why it can never run on the nodes, the commonest first."""
        found = (refusal for refusals in self.refusals.values() for refusal in refusals)
        counts = Counter(refusal.cause for refusal in found if not refusal.is_passing)
        return [cause for cause, _ in counts.most_common()]

    def table(self) -> list[tuple[str, str, int]]:
        """Side, clause and how many nodes pass. A node passes a clause that it does not have."""
        asked = dict.fromkeys(self.spec.formulas, 1) | self.spec.requests
        rows = [(JOB, self._clause(n)) for n, a in without(asked, self.pool_resources).items() if a]
        if self._extras.chooses_gpus and any(map(is_gpu, asked)):
            rows.append((JOB, self._gpu_clause()))
        rows += [(JOB, text) for text in self._clauses]
        rows += [(POOL, SAME_FILES)] * self._needs_files
        failed = Counter(refusal[:2] for found in self.refusals.values() for refusal in found)
        rows += [row for row, _ in failed.most_common()]
        nodes = sum(not node.is_site for node in self.refusals)  # Sites say no more than why not.
        return [(*row, nodes - failed[row]) for row in dict.fromkeys(rows) if row[0] != SITE]


def known_nodes(core: Manager) -> list[NodeView]:
    return list(each_known(core))


def each_known(core: Manager) -> Iterator[NodeView]:
    """All that have described themselves since the manager started, even if they have left.

    A pilot that has left will not come back.
    """
    nodes = (node for node in _in_two_steps(core.roster.nodes.values()) if node.has_ad)
    return (node for node in nodes if node.session is not None or not node.record.is_pilot)


def _in_two_steps(nodes: Iterable[NodeView]) -> Iterator[NodeView]:
    """From copies, since callers pause. Most stop early, and need no copy of thousands."""
    yield from (first := dict.fromkeys(islice(nodes, FIRST_COPIED)))
    yield from [node for node in nodes if node not in first]


def unlike_groups(cluster: Cluster, procs: RangeSet) -> list[RangeSet]:
    """The first few groups of jobs that ask for different things."""
    groups: dict[str, RangeSet] = {}
    for _ in range(MAX_PARTS_COMPARED):
        if not procs:
            break
        alike = cluster.like_first(procs)
        job = cluster.spec(alike.bounds[0])
        key = repr((job.requests, job.requirements, job.exclusive, bool(job.image), _demands(job)))
        groups[key], procs = groups.get(key, RangeSet()) | alike, procs - alike
    return list(groups.values())[:MAX_GROUPS]


def _demands(job: JobSpec) -> object:
    named = (job.attrs.get(name) for name in (REQUIRE_GPUS, LIMITS, ACCOUNTING_GROUP))
    return job.formulas, job.references, job.universe, job.parallel, *named


def _gpus_of(node: Ad, job: Ad) -> str:
    """The properties that the job asks about, for each kind of GPU."""
    gpus, wish = node.get(AVAILABLE_GPUS), parse_expr(unparse(job[REQUIRE_GPUS]))
    kinds = Counter(
        ", ".join(
            f"{name} = {unparse(evaluate(unparse(gpu[name]), node))}"
            for name in gpu
            if name.lower() in wish.references
        )
        for gpu in (gpus if isinstance(gpus, list) else ())
        if isinstance(gpu, Ad)
    )
    told = (f"{count} with {kind or 'no such property'}" for kind, count in kinds.most_common(3))
    return "; ".join(told) or "none that it describes"


def _refusal(side: str, text: str, clause: Expr, trace: Trace, node: NodeView) -> Refusal:
    of_node, of_job = (trace.mine, trace.theirs) if side == NODE else (trace.theirs, trace.mine)
    may_change = trace.reads_clock or overlap(of_node, node.reading_names)
    return Refusal(
        side, text, clause, "", may_change and not trace.hit_limit, trace.hit_limit, of_job
    )


def _conditions(ad: Ad) -> dict[str, Expr]:
    texts = ((str(clause), clause) for clause in clauses(ad))
    return {text: clause for text, clause in texts if text != "true"}


def _resource_clause(name: str, amount: int) -> str:
    ((attribute, number),) = as_attributes({name: amount}).items()
    return f"TARGET.{attribute} >= {number}"
