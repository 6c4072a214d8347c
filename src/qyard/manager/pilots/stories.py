"""What `qs pilots` and `qs why` are told about pilots."""

import time
from collections import Counter
from collections.abc import Iterator

from qyard.grid.fleet import Fleet
from qyard.grid.foresight import Verdict
from qyard.manager.pacing import Turns
from qyard.manager.pilots.yard import Berth, PilotYard
from qyard.manager.queue.listings import Json
from qyard.model.pilots import Pilot
from qyard.model.units import format_seconds
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.diagnosis import Diagnosis
from qyard.scheduling.manager import Manager

JUDGE_WITHIN_S = 2
MAX_QUOTED_CHARS = 300
_SHOWN_AS = {"doubtful": "submitting"}


def listed(berth: Berth, core: Manager) -> Json:
    fleet, source = berth.fleet, berth.fleet.source
    pilots = [_pilot(one, berth, core) for one in (*fleet.ended.values(), *fleet.live.values())]
    counts = Counter(one["state"] for one in pilots)
    wait_s = fleet.retry_at - time.time()
    return {
        "name": source.name,
        "system": source.kind,
        **{key: getattr(source, key) for key in ("id", "cpus", "memory", "gpus", "ssh", "options")},
        "time": source.time_s,
        "max": source.most,
        "queued": counts["submitting"] + counts["queued"],
        "running": counts["starting"] + counts["running"] + counts["leaving"],
        "submitted": fleet.state.numbered,
        "failures": max(fleet.state.failures, fleet.state.refusals),
        "retry_in": round(wait_s, 1) if wait_s > 0 else None,
        "error": _problem(fleet) or None,
        "unreachable": fleet.visits.status_problem or None,
        "cancel_error": fleet.visits.cancel_problem or None,
        "removed": fleet.state.is_removed,
        "courier": berth.courier.rpartition(":")[0] if berth.is_tended else None,
        "pilots": pilots,
        "source": source,
    }


async def notes(yard: PilotYard, core: Manager, cluster: Cluster, proc: int) -> list[str]:
    """For a job that waits: what each of its owner's sources does about it."""
    judged = await _verdicts(yard, core, cluster, proc, Turns(JUDGE_WITHIN_S))
    return [_note(berth, verdict) for berth, verdict in judged.items()]


async def could_run(
    yard: PilotYard, core: Manager, cluster: Cluster, proc: int, turns: Turns
) -> bool:
    judged = await _verdicts(yard, core, cluster, proc, turns)
    return not all(isinstance(verdict, str) for verdict in judged.values())


async def _verdicts(
    yard: PilotYard, core: Manager, cluster: Cluster, proc: int, turns: Turns
) -> dict[Berth, Verdict]:
    found: dict[Berth, Verdict] = {}

    def judge(berth: Berth) -> Iterator[None]:
        found[berth] = yield from berth.foresight.judge(Diagnosis(core, cluster, proc))

    for berth in yard.by_owner.get(cluster.record.owner, []).copy():
        if not berth.fleet.state.is_removed:
            await turns.finish(judge(berth))
    return found


def _note(berth: Berth, verdict: Verdict) -> str:
    fleet = berth.fleet
    pilots = f"pilots of {fleet.source.name}"
    if isinstance(verdict, str):
        return f"{pilots} would not help: {verdict}"
    coming, facts = fleet.coming, []
    if queued := [one for one in coming if one.phase == "queued"]:
        words = fleet.words.get(queued[0].mark)
        facts.append(f"{len(queued):,} queued" + f" ({words})" * bool(words))
    if running := sum(one.phase in ("starting", "running") for one in fleet.live.values()):
        facts.append(f"{running:,} running")
    if len(fleet.live) >= fleet.source.most:
        facts.append("which is its --max")
    if problem := " ".join(_problem(fleet).split()):
        wait_s = fleet.retry_at - time.time()
        facts.append(f"the last try failed: {_shortened(problem)}")
        facts += [f"the next is in {format_seconds(int(wait_s) + 1)}"] * (wait_s > 0)
    if not berth.is_tended:
        facts.append(f"they wait for the courier on {fleet.source.host}, which qs starts there")
    return f"{pilots} could run it: {', '.join(facts) or 'none is queued yet'}"


def _problem(fleet: Fleet) -> str:
    problems = (fleet.state.problem, fleet.visits.status_problem, fleet.visits.cancel_problem)
    return "\n".join(dict.fromkeys(filter(None, problems)))


def _shortened(problem: str) -> str:
    """The cause comes first, or last after a banner."""
    half = MAX_QUOTED_CHARS // 2
    return problem if len(problem) <= MAX_QUOTED_CHARS else f"{problem[:half]} … {problem[-half:]}"


def _pilot(pilot: Pilot, berth: Berth, core: Manager) -> Json:
    state, node = _SHOWN_AS.get(pilot.phase, pilot.phase), core.roster.nodes.get(pilot.mark)
    if pilot.phase == "ended":
        state = "failed" if pilot.has_failed else state
    elif pilot.dismissal or pilot.mark in berth.departed:
        state = "leaving"
    return {
        "name": pilot.mark,
        "batch_id": pilot.batch_id or None,
        "state": state,
        "since": int(pilot.since),
        "jobs": len(node.occupants()) if node else 0,
        "message": pilot.outcome or pilot.dismissal or berth.fleet.words.get(pilot.mark, ""),
        "log": pilot.log or None,
    }
