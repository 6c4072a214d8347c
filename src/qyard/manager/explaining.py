"""Why a job waits or has failed, and the warning at submit for one that can never run."""

from itertools import islice

from qyard.classad import Ad
from qyard.manager.catalog import Caller, Catalog
from qyard.manager.engine import Engine
from qyard.manager.listings import Json
from qyard.manager.pacing import Turns
from qyard.manager.requests import JobIds
from qyard.model.ranges import RangeSet
from qyard.model.records import JobRecord
from qyard.model.states import State
from qyard.model.units import format_seconds
from qyard.scheduling import prospects
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.diagnosis import JOB, NODE, POOL, Diagnosis
from qyard.scheduling.node_view import NodeView, Stance
from qyard.scheduling.remedies import Remedy

WHY_WITHIN_S = 10
WARN_WITHIN_S = 0.5
MAX_JOBS_EXPLAINED = 5  # Unlike waiting ones of one submission.
MAX_PARTS_COMPARED = 1_000
MAX_QUOTED_CHARS = 200

_SIDES = {
    JOB: "the job's own requests and Requirements",
    NODE: "the nodes' policies",
    POOL: "the lack of a shared file system",
}
_AFTER_FAILURE = {
    "time": "qs retry {id} --time TIME gives it longer",
    "start": "mend that, and then qs retry {id}",
    "lost": "qs retry {id} runs it again",
    "transfer": "qs retry {id} runs it again",
}


class Explaining:
    def __init__(self, engine: Engine, catalog: Catalog) -> None:
        self._core, self._catalog = engine.core, catalog

    async def why(self, request: JobIds, caller: Caller) -> Json:
        found, turns = [], Turns(WHY_WITHIN_S)
        for cluster, procs in (await self._catalog.select(request.ids, caller)).items():
            groups = {state: held & procs for state, held in cluster.states.items()}
            groups = {state: members for state, members in groups.items() if members}
            if len(groups) > 1:
                groups.pop(State.DONE, None)
            for state, members in groups.items():
                for alike in _unlike(cluster, members) if state is State.IDLE else [members]:
                    told = await self._explain(cluster, alike.bounds[0], turns)
                    if isinstance(change := told.get("change"), dict):
                        change["id"] = _id_to_edit(cluster, alike)
                    found.append({"alike": len(alike), **told})
        return {"jobs": found}

    async def warnings(self, cluster: Cluster) -> list[str]:
        nodes, turns, found = self._known_nodes(), Turns(WARN_WITHIN_S), []
        kinds = _unlike(cluster, RangeSet.span(0, cluster.size))
        for proc in (alike.bounds[0] for alike in kinds):
            subject = f"{cluster.id}.{proc}" if kinds[1:] else str(cluster.id)
            never, _ = prospects.limits_in_the_way(self._core, cluster, proc)
            if never:
                found.append(f"{subject} can never start: {'; '.join(never)}")
            elif nodes and not self._has_volunteer(cluster, proc):
                if cause := await self._hopelessness(cluster, proc, nodes, turns):
                    text = f"no node in the pool could ever run {subject}, so it will wait"
                    found.append(f"{text}: {cause}\n  qs why {subject} says more")
        return found

    def _known_nodes(self) -> list[NodeView]:
        return [node for node in self._core.roster.nodes.values() if node.ad]

    def _has_volunteer(self, cluster: Cluster, proc: int) -> bool:
        if (lane := prospects.lane_of(self._core, cluster, proc)) is None:
            return False
        pairings = (n.pairings.get(lane.shape.id) for n in self._core.roster.sessions.values())
        return any(pairing and pairing.stance is Stance.VOLUNTEERED for pairing in pairings)

    def _diagnosis(self, cluster: Cluster, proc: int) -> Diagnosis:
        job, core = Ad(cluster.submitted(proc)), self._core
        return Diagnosis(job, cluster.spec(proc), core.present, core.matcher.memo)

    async def _hopelessness(
        self, cluster: Cluster, proc: int, nodes: list[NodeView], turns: Turns
    ) -> str:
        diagnosis = self._diagnosis(cluster, proc)
        for node in nodes:
            is_starting = node.session is not None and not node.profile.accepting
            if is_starting or not await turns.finish(diagnosis.examine(node)):
                return ""
            if diagnosis.could_ever_run_on(node):
                return ""
        await turns.finish((remedy := Remedy(diagnosis)).search())
        steps = ", and ".join(map(_shortened, remedy.steps))
        mended = f"\n  to run on {remedy.node.name}: {steps}" if remedy.node else ""
        return "; ".join(diagnosis.causes()[:3]) + mended

    async def _explain(self, cluster: Cluster, proc: int, turns: Turns) -> Json:
        name, one = f"{cluster.id}.{proc}", RangeSet.span(proc, proc + 1)
        job = (await self._catalog.records(cluster, one)).get(proc)
        state = job.state if job else cluster.state_of(proc)
        told: Json = {"id": name, "state": state.value, "notes": []}
        if state is not State.IDLE or (job and job.placement):
            reason, *notes = _story(name, cluster.attributes(proc, state, job), job)
            return told | {"reason": reason, "notes": notes}
        diagnosis, nodes = self._diagnosis(cluster, proc), self._known_nodes()
        for node in nodes:
            if not await turns.finish(diagnosis.examine(node)):
                break
        told |= await self._outlook(cluster, proc, diagnosis, turns)
        notes = (
            [f"its last run ended: {job.last.message}"]
            if job and job.last and job.last.message
            else []
        )
        if len(diagnosis.refusals) < len(nodes):
            told["reason"] = told["reason"] if diagnosis.refusals else "its clauses are very slow"
            notes.append(
                f"there was time to examine {len(diagnosis.refusals)} of {len(nodes)} nodes"
            )
        table = [dict(zip(("side", "clause", "passes"), r, strict=True)) for r in diagnosis.table()]
        counts = {"nodes": len(diagnosis.refusals), "matching": len(diagnosis.matching())}
        return told | counts | {"clauses": table, "notes": [*notes, *_listed(told["notes"])]}

    async def _outlook(
        self, cluster: Cluster, proc: int, diagnosis: Diagnosis, turns: Turns
    ) -> Json:
        core = self._core
        never, reached = prospects.limits_in_the_way(core, cluster, proc)
        if never:
            return {"reason": "; ".join(never)}
        if not diagnosis.refusals:
            return {"reason": "the pool has no nodes"}
        if not (matching := diagnosis.matching()):
            return await _mismatch(diagnosis, turns)
        if (lane := prospects.lane_of(core, cluster, proc)) is None:
            return {"reason": "it is being lined up"}
        place, users = prospects.place_in_line(core, lane, proc), prospects.users_ahead(core, lane)
        conditions = prospects.conditions(core, lane, matching)
        counted = ", ".join(f"{count:,} {what}" for what, count in conditions.most_common())
        notes = [
            f"it is number {place:,} in line among its owner's jobs",
            prospects.tier_note(lane),
        ]
        if users:
            more = f" and {len(users) - 5} more" * (len(users) > 5)
            notes.append(f"the turns of {', '.join(users[:5])}{more} come before its owner's")
        reason = "; ".join(reached) or f"of the nodes that match, {counted}"
        return {
            "reason": reason,
            "place": place,
            "users_ahead": users,
            "notes": [*filter(None, notes)],
        }


async def _mismatch(diagnosis: Diagnosis, turns: Turns) -> Json:
    found = diagnosis.refusals.values()
    by_side = {side: sum(any(r.side == side for r in some) for some in found) for side in _SIDES}
    sides = [f"{count:,} by {_SIDES[side]}" for side, count in by_side.items() if count]
    when = " at the moment" * any(map(diagnosis.could_ever_run_on, diagnosis.refusals))
    told: Json = {"reason": f"no node matches{when}. Ruled out: {', '.join(sides)}"}
    await turns.finish((remedy := Remedy(diagnosis)).search())
    if remedy.node:
        told["change"] = {"node": remedy.node.name, "steps": remedy.steps, "edit": remedy.edits()}
    return told | {"refused_by": by_side}


def _story(name: str, ad: dict[str, object], job: JobRecord | None) -> list[str]:
    """The reason for any state but waiting, and then what would help."""
    placement = job.placement if job else None
    match ad["JobState"]:
        case State.FAILED:
            where = f"on {ad['LastRemoteHost']}"
            if isinstance(seconds := ad.get("RemoteWallClockTime"), float):
                where += f" after {format_seconds(seconds)}"
            usual = "qs logs {id} --stderr may say more, and qs retry {id} runs it again"
            advice = _AFTER_FAILURE.get(str(ad["FailureCause"]), usual).format(id=name)
            return [f"{ad['FailureMessage']}, {where}", advice]
        case State.HELD:
            return [str(ad["HoldReason"]), f"qs release {name} lets it run"]
        case State.SUSPENDED if placement and placement.turn % 2:
            return [
                f"it was suspended by hand on {placement.node}",
                f"qs resume {name} continues it",
            ]
        case State.SUSPENDED if placement:
            return [f"the policy of {placement.node} has suspended it, and may continue it"]
        case State.RUNNING if placement:
            doing = "being preempted" if placement.preempted else "running"
            return [f"it is {doing} on {placement.node}"]
        case State.IDLE if placement and placement.stopping:
            return [f"its last attempt, on {placement.node}, has to end first"]
        case State.IDLE if placement:
            return [f"it has been given to {placement.node}, which has yet to start it"]
    return ["it has succeeded" if ad["JobState"] == State.DONE else "it was cancelled"]


def _unlike(cluster: Cluster, procs: RangeSet) -> list[RangeSet]:
    """The first few groups of jobs that ask for different things."""
    groups: dict[str, RangeSet] = {}
    for _ in range(MAX_PARTS_COMPARED):
        if not procs:
            break
        alike = cluster.like_first(procs)
        job = cluster.spec(alike.bounds[0])
        key = repr((job.requests, job.requirements, job.exclusive))
        groups[key], procs = groups.get(key, RangeSet()) | alike, procs - alike
    return list(islice(groups.values(), MAX_JOBS_EXPLAINED))


def _id_to_edit(cluster: Cluster, alike: RangeSet) -> str:
    """The whole submission, unless its jobs' needs differ."""
    first = alike.bounds[0]
    is_uniform = len(alike) == cluster.size and isinstance(cluster.spec(first).requirements, str)
    return str(cluster.id) if is_uniform else f"{cluster.id}.{first}"


def _listed(notes: object) -> list[object]:
    return notes if isinstance(notes, list) else []


def _shortened(text: str) -> str:
    return text if len(text) <= MAX_QUOTED_CHARS else text[: MAX_QUOTED_CHARS - 1] + "…"
