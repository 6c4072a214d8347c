"""Many jobs against many nodes, without visiting each pair.

A clause that is evaluated for one pair has the same value for every job and every node that agree
with that pair on the attributes which it read. Sets of nodes are integers, with a bit for each.
"""

import time
from collections.abc import Callable, Hashable, Iterable, Iterator

from qyard.classad.ad import Ad, Expr, attribute, checked_ad
from qyard.classad.conjuncts import open_clauses
from qyard.classad.decisions import Decisions, token
from qyard.classad.evaluation import as_rank, is_true, perform
from qyard.classad.limits import MAX_STEPS
from qyard.classad.scope import MINE, THEIRS, WHOLE_AD, Run

# With these, clauses that are judged one by one stay within the limits of their whole.
_MOST_CLAUSES = 64
_CLAUSE_STEPS = MAX_STEPS // (2 * _MOST_CLAUSES)

# An expression, or the folded name of an attribute; and the attributes that it was taken out of.
_Clause = tuple[Expr | str, frozenset[str]]


def match(jobs: Iterable[Ad], nodes: Iterable[Ad], *, now: float | None = None) -> list[list[int]]:
    """For each job, the indexes of the nodes that match both ways, the job's best Rank first."""
    matcher = _Matcher([*map(checked_ad, nodes)], time.time() if now is None else now)
    return [matcher.matches(checked_ad(job)) for job in jobs]


class _Verdicts:
    """What is known of one clause, for the jobs that agree on some attributes."""

    __slots__ = ("covered", "nodes")

    def __init__(self) -> None:
        self.covered = 0
        self.nodes: dict[float, int] = {}  # By verdict.


class _Question:
    """One clause, or the rank, with its verdicts so far."""

    def __init__(self, clause: _Clause, job_side: int, judge: Callable[[object], float]) -> None:
        self.what, self.opened = clause
        self.job_side = job_side
        self.judge = judge
        # By the names that were read of the job, then by its values for them.
        self.known: dict[tuple[str, ...], dict[tuple[Hashable, ...], _Verdicts]] = {}


class _Matcher:
    def __init__(self, nodes: list[Ad], now: float) -> None:
        self._nodes = nodes
        self._now = now
        self._numbers = list(range(len(nodes)))  # So that all answers share one set of integers.
        self._columns: dict[str, list[list[int]]] = {}
        self._masks: dict[tuple[str, int], int] = {}
        self._answers: Decisions[list[int]] = Decisions()
        self._rank = _Question(("rank", frozenset()), MINE, as_rank)
        self._job_clauses: dict[_Clause, _Question] = {}
        owners: dict[_Clause, int] = {}
        for index, node in enumerate(nodes):
            for clause in _requirements(node):
                owners[clause] = owners.get(clause, 0) | 1 << index
        self._policies = [(_Question(c, THEIRS, is_true), mask) for c, mask in owners.items()]

    def matches(self, job: Ad) -> list[int]:
        answer = self._answers.find((job,))
        if answer is None:
            read: dict[str, None] = {}
            answer = self._work_out(job, read)
            if WHOLE_AD not in read:
                self._answers.add((job,), [(MINE, key) for key in read], answer)
        return answer.copy()

    def _work_out(self, job: Ad, read: dict[str, None]) -> list[int]:
        left = (1 << len(self._nodes)) - 1
        read["requirements"] = None
        for clause in _requirements(job):
            read.update(dict.fromkeys(clause[1]))
            question = self._job_clauses.get(clause)
            if question is None:
                question = self._job_clauses[clause] = _Question(clause, MINE, is_true)
            left = self._ask(question, job, left, read).get(True, 0)
        for question, owners in self._policies:
            if left & owners:
                left &= ~self._ask(question, job, left & owners, read).get(False, 0)
        ranked = sorted(self._ask(self._rank, job, left, read).items(), reverse=True)
        return [self._numbers[index] for _, mask in ranked for index in _indexes(mask)]

    def _ask(
        self, question: _Question, job: Ad, nodes: int, read: dict[str, None]
    ) -> dict[float, int]:
        """Divides the nodes by verdict, and notes which attributes of the job that took."""
        found: dict[float, int] = {}
        for keys, by_values in question.known.items():
            verdicts = by_values.get(_values(job, keys))
            if verdicts is not None and nodes & verdicts.covered:
                read.update(dict.fromkeys(keys))
                for verdict, mask in verdicts.nodes.items():
                    if mask & nodes:
                        found[verdict] = found.get(verdict, 0) | mask & nodes
                nodes &= ~verdicts.covered
        filed: dict[tuple[str, ...], _Verdicts] = {}
        while nodes:
            verdict, keys, alike = self._evaluate(question, job, nodes.bit_length() - 1)
            if (verdicts := filed.get(keys)) is None:
                read.update(dict.fromkeys(keys))
                by_values = {} if WHOLE_AD in keys else question.known.setdefault(keys, {})
                verdicts = filed[keys] = by_values.setdefault(_values(job, keys), _Verdicts())
            verdicts.covered |= alike
            verdicts.nodes[verdict] = verdicts.nodes.get(verdict, 0) | alike
            found[verdict] = found.get(verdict, 0) | alike & nodes
            nodes &= ~alike
        return found

    def _evaluate(
        self, question: _Question, job: Ad, index: int
    ) -> tuple[float, tuple[str, ...], int]:
        """The verdict for one pair, the names read of the job, and the nodes that it holds for."""
        node, job_side = self._nodes[index], question.job_side
        my, target = (job, node) if job_side == MINE else (node, job)
        run = Run(self._now)
        value = perform(run, question.what, my, target, watch=True)
        if question.opened and (value is None or not _stands_alone(run, question.opened)):
            run = Run(self._now)
            value = perform(run, "requirements", my, target, watch=True)
        if run.is_random:
            return question.judge(value), (WHOLE_AD,), 1 << index
        keys, alike = [], (1 << len(self._nodes)) - 1
        for side, key in run.reads:
            if side == job_side:
                keys.append(key)
            else:
                alike &= self._agreeing(key, index)
        return question.judge(value), tuple(keys), alike

    def _agreeing(self, key: str, index: int) -> int:
        """The nodes whose attribute is the same as this node's."""
        if key == WHOLE_AD:
            return 1 << index
        column = self._columns.get(key)
        if column is None:
            groups: dict[Hashable, list[int]] = {}
            column = [groups.setdefault(token(attribute(node, key)), []) for node in self._nodes]
            for number, group in zip(self._numbers, column, strict=True):
                group.append(number)
            self._columns[key] = column
        group = column[index]
        if len(group) == 1:
            return 1 << index
        if (mask := self._masks.get((key, group[0]))) is None:
            mask = self._masks[key, group[0]] = sum([1 << member for member in group])
        return mask


def _requirements(ad: Ad) -> list[_Clause]:
    clauses, opened = open_clauses(ad, "requirements")
    if not 1 < len(clauses) <= _MOST_CLAUSES:
        return [("requirements", frozenset())]
    names = frozenset(opened)
    return [(clause, names) for clause in clauses]


def _stands_alone(run: Run, opened: frozenset[str]) -> bool:
    """Whether a clause meant what it would inside its whole, where it could close a cycle."""
    if MAX_STEPS - run.steps_left + min(run.unbilled, 0) > _CLAUSE_STEPS:
        return False
    return not [key for side, key in run.reads if key in opened and side == MINE]


def _values(ad: Ad, keys: tuple[str, ...]) -> tuple[Hashable, ...]:
    return tuple([token(attribute(ad, key)) for key in keys])


def _indexes(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
