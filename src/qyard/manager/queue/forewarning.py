"""The warning, at submit, about jobs that cannot start, or do as they say, in the pool as it is."""

from collections.abc import Awaitable, Callable
from itertools import islice

from qyard.manager.pacing import Turns
from qyard.model.ranges import RangeSet
from qyard.scheduling import gang_prospects, prospects
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.diagnosis import Diagnosis, each_known, known_nodes, unlike_groups
from qyard.scheduling.hearings import unknown_to_policy
from qyard.scheduling.manager import Manager
from qyard.scheduling.node_view import NodeView, Stance
from qyard.scheduling.remedies import Remedy

WARN_WITHIN_S = 0.5
FIRST_NODES = 100  # Beyond these, examining a few nodes is quicker than finding a volunteer.
MAX_CAUSES = 3
MAX_QUOTED_CHARS = 200

AwaitsPilots = Callable[[Cluster, int, Turns], Awaitable[bool]]


async def warnings(core: Manager, cluster: Cluster, awaits_pilots: AwaitsPilots) -> list[str]:
    found, turns = [], Turns(WARN_WITHIN_S)
    groups = unlike_groups(cluster, RangeSet.span(0, cluster.size))
    for proc in (alike.bounds[0] for alike in groups):
        subject = f"{cluster.id}.{proc}" if groups[1:] else str(cluster.id)
        if note := prospects.accounting_note(core, cluster, proc):
            found.append(f"{subject}: {note}")
        if unknown := _shortened(", ".join(unknown_to_policy(cluster, proc))):
            found.append(f"{subject}: its policy reads what stays undefined for it: {unknown}")
        if never := prospects.limits_in_the_way(core, cluster, proc)[0]:
            found.append(f"{subject} can never start: {'; '.join(never)}")
        elif await awaits_pilots(cluster, proc, turns):
            continue
        elif cause := await _why_too_few(core, cluster, proc, turns):
            text = f"the pool as it is could never hold {subject}, so it will wait"
            found.append(f"{text}: {cause}")
        elif _has_volunteer(core, cluster, proc, FIRST_NODES):
            continue
        elif cause := await _why_hopeless(core, diagnosis := Diagnosis(core, cluster, proc), turns):
            if _has_volunteer(core, cluster, proc, None):
                continue
            subject = f"{cluster.id}.{proc}" if diagnosis.is_particular() else subject
            text = f"no node in the pool could ever run {subject}, so it will wait"
            found.append(f"{text}: {cause}\n  qs why {subject} says more")
    return found


def _has_volunteer(core: Manager, cluster: Cluster, proc: int, among: int | None) -> bool:
    if (lane := prospects.lane_of(core, cluster, proc)) is None:
        return False
    nodes = islice(core.roster.sessions.values(), among)
    pairings = (node.pairings.get(lane.shape.id) for node in nodes)
    return any(pairing and pairing.stance is Stance.VOLUNTEERED for pairing in pairings)


async def _why_too_few(core: Manager, cluster: Cluster, proc: int, turns: Turns) -> str:
    """For a parallel job of which some node could run a member."""
    if (parallel := cluster.spec(proc).parallel) is None:
        return ""
    diagnosis = Diagnosis(core, cluster, proc)
    for node in known_nodes(core):
        if _is_starting(node) or not await turns.finish(diagnosis.examine(node)):
            return ""
    nodes = list(filter(diagnosis.could_ever_run_on, diagnosis.refusals))
    return "\n  ".join(gang_prospects.shortfall(diagnosis, parallel, nodes)) if nodes else ""


def _is_starting(node: NodeView) -> bool:
    return node.session is not None and not node.profile.accepting


async def _why_hopeless(core: Manager, diagnosis: Diagnosis, turns: Turns) -> str:
    """Nothing if some node could run it, or might."""
    for node in each_known(core):
        if _is_starting(node) or not await turns.finish(diagnosis.examine(node)):
            return ""
        if diagnosis.could_ever_run_on(node):
            return ""
    await turns.finish((remedy := Remedy(diagnosis)).search())
    steps = ", and ".join(map(_shortened, remedy.steps))
    mended = f"\n  to run on {remedy.node.name}: {steps}" if remedy.node else ""
    return "; ".join(diagnosis.causes()[:MAX_CAUSES]) + mended


def _shortened(text: str) -> str:
    return text if len(text) <= MAX_QUOTED_CHARS else text[: MAX_QUOTED_CHARS - 1] + "…"
