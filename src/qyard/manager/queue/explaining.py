"""`qs why`."""

from collections.abc import Awaitable, Callable

from msgspec import Struct, field

from qyard.manager.catalog import Caller, Catalog
from qyard.manager.engine import Engine
from qyard.manager.files.spool import Spool
from qyard.manager.files.undelivered import Undelivered
from qyard.manager.pacing import Turns
from qyard.manager.queue import parents, policy_stories
from qyard.manager.queue.listings import Json
from qyard.manager.queue.site_questions import SiteQuestions
from qyard.manager.requests import JobIds
from qyard.model.ranges import RangeSet
from qyard.model.records import JobRecord
from qyard.model.states import State
from qyard.model.units import format_seconds
from qyard.scheduling import gang_prospects, prospects
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.diagnosis import JOB, NODE, POOL, SITE, Diagnosis, known_nodes, unlike_groups
from qyard.scheduling.lineup import Lane
from qyard.scheduling.remedies import Remedy

ANSWER_WITHIN_S = 10
MAX_USERS_NAMED = 5
MAX_SITES_NAMED = 20

_SIDES = {
    JOB: "the job's own requests and Requirements",
    NODE: "the nodes' policies",
    POOL: "the lack of a shared file system",
    SITE: "sites",
}
_AFTER_FAILURE = {
    "time": "qs retry {id} --time TIME gives it longer",
    "memory": "qs retry {id} --memory SIZE gives it more",
    "start": "mend that, and then qs retry {id}",
    "lost": "qs retry {id} runs it again",
    "transfer": "qs retry {id} runs it again",
}


class _Clause(Struct):
    side: str
    clause: str
    passes: int


class _Change(Struct):
    node: str
    steps: list[str]
    id: str
    edit: dict[str, str]


class _Explanation(Struct):
    id: str
    state: State
    alike: int
    reason: str = ""
    notes: list[str] = field(default_factory=list)
    # The rest is about a job that waits.
    nodes: int | None = None
    sites: int = 0  # Among the nodes. The clauses count only the others.
    matching: int | None = None
    clauses: list[_Clause] = field(default_factory=list)
    refused_by: dict[str, int] = field(default_factory=dict)
    change: _Change | None = None
    place: int | None = None
    users_ahead: list[str] = field(default_factory=list)


class Explaining:
    def __init__(
        self,
        engine: Engine,
        catalog: Catalog,
        spool: Spool,
        undelivered: Undelivered,
        questions: SiteQuestions,
    ) -> None:
        self._questions = questions
        self._spool, self._undelivered = spool, undelivered
        self._core, self._catalog = engine.core, catalog
        self.about_pilots: Callable[[Cluster, int], Awaitable[list[str]]]

    async def why(self, request: JobIds, caller: Caller) -> Json:
        found, turns = list[_Explanation](), Turns(ANSWER_WITHIN_S)
        for cluster, named in (await self._catalog.select(request.ids, caller)).items():
            first = len(found)
            coming, blocked = self._undelivered.among(cluster, named)
            found += [await self._explain_outputs(cluster, one) for one in (blocked, coming) if one]
            procs = named - coming - blocked
            groups = {state: held & procs for state, held in cluster.states.items()}
            if len(groups[State.DONE]) < len(procs):
                del groups[State.DONE]
            waiting = groups.pop(State.IDLE)
            for alike in (*unlike_groups(cluster, waiting), *filter(None, groups.values())):
                found.append(await self._explain(cluster, alike, turns))
            found[first].notes += self._about_log(cluster, named)
        return {"jobs": found}

    def _about_log(self, cluster: Cluster, procs: RangeSet) -> list[str]:
        coming, blocked = self._undelivered.unlogged(cluster, procs)
        work, book = self._undelivered.of_cluster(cluster), self._undelivered.logbook(cluster)
        courier = f"the courier on {cluster.record.submission.host}"
        if blocked and book and book.problem:
            return [f"its events are kept in the pool, since {courier} {book.problem}"]
        if coming and work and not work.is_present:
            return [f"its event log waits for {courier}, which any qs command there starts"]
        return []

    async def _explain(self, cluster: Cluster, alike: RangeSet, turns: Turns) -> _Explanation:
        proc = alike.bounds[0]
        job = (await self._catalog.records(cluster, alike.head(1))).get(proc)
        state = job.state if job else cluster.state_of(proc)
        told = _Explanation(f"{cluster.id}.{proc}", state, len(alike))
        if story := policy_stories.story(self._core, cluster, proc, state, job):
            told.reason, *told.notes = story
        elif state is State.IDLE and not (job and job.placement):
            await self._tell_why_idle(told, cluster, proc, job, turns)
        else:
            await self._tell_story(told, cluster, proc, job)
        return told

    async def _tell_story(
        self, told: _Explanation, cluster: Cluster, proc: int, job: JobRecord | None
    ) -> None:
        state = told.state
        name = str(cluster.id) if told.alike == len(cluster.states[state]) > 1 else told.id
        if (node := cluster.record.node) and state is State.FAILED:
            name = f"{node.workflow}/{node.name}"
        if job is None and state in (State.WAITING, State.FAILED):
            told.reason, *told.notes = await parents.story(cluster, proc, name, self._catalog)
            return
        told.reason, *told.notes = _story(told.id, name, cluster.attributes(proc, state, job), job)
        if placement := job and job.placement:
            if trouble := self._spool.troubles.get(placement.serial):
                told.reason = f"it has ended, and its outputs wait on its node: {trouble}"
            if (site := self._core.roster.nodes[placement.node]).is_site:
                told.reason += f". {await self._questions.ask(site, placement.serial)}"
        if origin := cluster.record.origin:
            told.notes = [f"it is job {origin.cluster}.{origin.proc} of {origin.owner} upstream"]

    async def _tell_why_idle(
        self, told: _Explanation, cluster: Cluster, proc: int, job: JobRecord | None, turns: Turns
    ) -> None:
        if job and job.last and job.last.message:
            told.notes.append(f"its last run ended because {job.last.message}")
        diagnosis = await self._examine(told, Diagnosis(self._core, cluster, proc), turns)
        never, reached = prospects.limits_in_the_way(self._core, cluster, proc)
        parallel, matching = diagnosis.spec.parallel, diagnosis.matching()
        if never:
            told.reason = "; ".join(never)
        elif not told.nodes:
            told.reason = told.reason or "the pool has no nodes"
        elif not told.matching:
            is_uniform = told.alike == cluster.size and not diagnosis.is_particular()
            await _tell_mismatch(told, diagnosis, str(cluster.id) if is_uniform else told.id, turns)
        elif parallel and (short := gang_prospects.shortfall(diagnosis, parallel, matching)):
            told.reason, told.notes = short[0], told.notes + short[1:]
        elif lane := prospects.lane_of(self._core, cluster, proc):
            conditions = prospects.conditions(self._core, lane, matching).most_common()
            counted = ", ".join(f"{count:,} {what}" for what, count in conditions)
            match = "node matches" if told.matching == 1 else "nodes match"
            told.reason = "; ".join(reached) or f"{told.matching:,} {match}: {counted}"
            if parallel:
                told.reason = f"{gang_prospects.needs(parallel)}; {told.reason}"
                told.notes += gang_prospects.standing(self._core, lane)
            self._tell_place(told, lane, proc)
        else:
            told.reason = "it is about to be lined up"
        if not (never or reached):
            told.notes += await self.about_pilots(cluster, proc)

    async def _explain_outputs(self, cluster: Cluster, alike: RangeSet) -> _Explanation:
        ((proc, ad),) = await self._catalog.ads(cluster, alike.head(1))
        told = _Explanation(f"{cluster.id}.{proc}", State(ad["JobState"]), len(alike))
        courier = f"the courier on {cluster.record.submission.host}"
        work = self._undelivered.of_cluster(cluster)
        if problem := ad.get("OutputMessage"):
            told.reason = f"its outputs are safe in the pool, but {courier} {problem}"
        elif work and work.is_present:
            told.reason = f"{courier} is delivering its outputs"
        else:
            told.reason = f"its outputs wait for {courier}, which any qs command there starts"
        told.notes.append(f"qs fetch {told.id} --to DIR brings them anywhere")
        return told

    async def _examine(self, told: _Explanation, diagnosis: Diagnosis, turns: Turns) -> Diagnosis:
        for done, node in enumerate(nodes := known_nodes(self._core)):
            if not await turns.finish(diagnosis.examine(node)):
                told.reason = "its Requirements are slow to evaluate"
                told.notes.append(f"there was time to examine {done:,} of {len(nodes):,} nodes")
                break
        told.nodes, told.matching = len(diagnosis.refusals), len(diagnosis.matching())
        told.clauses = [_Clause(*row) for row in diagnosis.table()]
        told.refused_by = {side: diagnosis.count_refused_by(side) for side in _SIDES}
        told.sites = sum(node.is_site for node in diagnosis.refusals)
        if not told.sites:
            del told.refused_by[SITE]
        of_sites = (
            one for node in nodes if node.is_site for one in diagnosis.refusals.get(node, ())
        )
        told.notes += [f"not at {refusal.text}" for refusal in of_sites][:MAX_SITES_NAMED]
        return diagnosis

    def _tell_place(self, told: _Explanation, lane: Lane, proc: int) -> None:
        told.place = prospects.place_in_line(self._core, lane, proc)
        told.users_ahead = users = prospects.users_ahead(self._core, lane)
        told.notes.append(f"it is number {told.place:,} in line among its owner's jobs")
        told.notes += filter(
            None,
            [prospects.tier_note(lane), prospects.accounting_note(self._core, lane.cluster, proc)],
        )
        if users:
            more = f" and {len(users) - MAX_USERS_NAMED} more" * (len(users) > MAX_USERS_NAMED)
            told.notes.append(f"jobs of {', '.join(users[:MAX_USERS_NAMED])}{more} go first")


async def _tell_mismatch(
    told: _Explanation, diagnosis: Diagnosis, to_edit: str, turns: Turns
) -> None:
    sides = [f"{count:,} by {_SIDES[side]}" for side, count in told.refused_by.items() if count]
    when = " at the moment" * any(map(diagnosis.could_ever_run_on, diagnosis.refusals))
    told.reason = f"no node matches{when}. Ruled out: {', '.join(sides)}"
    await turns.finish((remedy := Remedy(diagnosis)).search())
    if remedy.node:
        told.change = _Change(remedy.node.name, remedy.steps, to_edit, remedy.edits())


def _story(first: str, name: str, ad: dict[str, object], job: JobRecord | None) -> list[str]:
    """The reason for any state but waiting, and then what would help it and its like."""
    placement = job.placement if job else None
    match ad["JobState"]:
        case State.FAILED:
            where = f"on {ad['LastRemoteHost']}"
            if isinstance(seconds := ad.get("RemoteWallClockTime"), float):
                where += f" after {format_seconds(seconds)}"
            usual = f"qs logs {first} --stderr may say more, and qs retry {{id}} runs it again"
            advice = _AFTER_FAILURE.get(str(ad["FailureCause"]), usual).format(id=name)
            cause, *more = str(ad["FailureMessage"]).split("\n")
            return [f"{cause}, {where}", *map(str.strip, more), advice]
        case State.HELD:
            return [str(ad["HoldReason"]), f"qs release {name} lets it run"]
        case State.SUSPENDED if placement and placement.turn % 2:
            node = "all of its nodes" if placement.gang else placement.node
            return [f"it was suspended by hand on {node}", f"qs resume {name} continues it"]
        case State.SUSPENDED if placement:
            node = "one of its nodes" if placement.gang else placement.node
            return [f"the policy of {node} has suspended it, and may continue it"]
        case State.RUNNING | State.IDLE if placement and placement.gang:
            return gang_prospects.attempt_story(placement, placement.gang)
        case State.RUNNING if placement:
            doing = "being preempted" if placement.preempted else "running"
            return [f"it is {doing} on {placement.node}"]
        case State.IDLE if placement and placement.stopping:
            return [f"its last attempt, on {placement.node}, has to end first"]
        case State.IDLE if placement:
            return [f"it has been given to {placement.node}, which has yet to start it"]
    return ["it has succeeded" if ad["JobState"] == State.DONE else "it was cancelled"]
