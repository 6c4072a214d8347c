"""What stands between a job and the nodes that match it: its place in line, limits, busy nodes."""

from collections import Counter

from qyard.classad import Ad, unparse
from qyard.model.matching import ACCOUNTING_GROUP, NICE_GROUP
from qyard.model.resources import times_it_fits
from qyard.scheduling.cluster import Cluster
from qyard.scheduling.fitting import PLAIN, Fit, extras_of
from qyard.scheduling.history import with_history
from qyard.scheduling.lineup import Lane, Line, Tier
from qyard.scheduling.manager import Manager
from qyard.scheduling.matcher import is_barred, without
from qyard.scheduling.node_view import NodeView
from qyard.scheduling.postings import vacancies
from qyard.scheduling.quotas import Draws


def lane_of(core: Manager, cluster: Cluster, proc: int) -> Lane | None:
    return next((lane for lane in core.backlog.lanes_of(cluster) if proc in lane.waiting), None)


def place_in_line(core: Manager, lane: Lane, proc: int) -> int:
    """Among its owner's waiting jobs, counting from 1."""
    own = [line for line in core.backlog.lines if line.account is lane.line.account]
    earlier = sum(
        len(other.waiting)
        for line in own
        for file in line.files.values()
        for other in file
        if (line.tier, other.order) < (lane.line.tier, lane.order)
    )
    return 1 + earlier + len(lane.waiting.within(0, proc))


def users_ahead(core: Manager, lane: Lane) -> list[str]:
    """The other users who have jobs waiting, and whose turn comes first."""
    standing = lane.line.standing()
    lines = sorted(
        (one for one in core.backlog.lines if one.standing() < standing), key=Line.standing
    )
    owners = dict.fromkeys(line.account.owner for line in lines)
    return [owner for owner in owners if owner != lane.line.account.owner]


def limits_in_the_way(core: Manager, cluster: Cluster, proc: int) -> tuple[list[str], list[str]]:
    """Those that the job can never pass, and those that are reached at the moment."""
    never, reached = [], []
    lane = lane_of(core, cluster, proc)
    members = parallel.members if (parallel := cluster.spec(proc).parallel) else 1
    for quota, each in _draws(core, cluster, proc, lane):
        amount = each * members
        limit, used, asked = (f"{n / quota.unit:g}" for n in (quota.limit, quota.used, amount))
        if amount > quota.limit:
            never.append(f"it needs {asked} {quota.what}, and {quota.holder} is limited to {limit}")
        elif amount > quota.limit - quota.used:
            reached.append(f"{quota.holder} is limited to {limit} {quota.what}, with {used} in use")
        elif amount > quota.free_for(lane):
            limited = f"{quota.holder} is limited to {limit} {quota.what}, with {used} in use"
            reached.append(f"{limited} and {quota.kept / quota.unit:g} kept for a larger job")
    if (window := cluster.window) and window.room(cluster.open_attempts) <= 0:
        which = (
            "max_materialize"
            if cluster.open_attempts + len(window.held) >= window.most_live
            else "max_idle"
        )
        counts = f"{cluster.open_attempts:,} running and {len(window.held):,} held"
        reached.append(f"its submission has reached its {which}, with {counts}")
    elif cluster.room() <= 0:
        reached.append(
            f"its submission runs at most {cluster.record.submission.max_running} at once"
        )
    return never, reached


def _draws(core: Manager, cluster: Cluster, proc: int, lane: Lane | None) -> Draws:
    """On a node that it matches, or else on one of which nothing is known."""
    job = cluster.spec(proc)
    for node in core.roster.sessions.values() if lane and lane.shape.extras is not PLAIN else ():
        if lane and (pairing := node.pairings.get(lane.shape.id)) and pairing.draws:
            return pairing.draws
    takes, attributes = job.requests, {}
    if (extras := extras_of(job)) is not PLAIN or job.attrs:
        attributes = with_history(cluster, proc)
        ad, wall_s = Ad(attributes), core.present.wall_s
        takes = Fit(
            extras,
            takes,
            Ad(),
            {},
            lambda e, node: core.matcher.memo.trace(e, ad, node, now=wall_s),
        ).takes
    guest = cluster.record.origin.owner if cluster.record.origin else ""
    return core.quotas.draws(core.backlog.account_of(cluster, attributes), takes, guest)


def accounting_note(core: Manager, cluster: Cluster, proc: int) -> str:
    """If the job asks to be charged to anybody that it will not be."""
    if not cluster.spec(proc).attrs:
        return ""
    ad, owner = Ad(cluster.submitted(proc)), cluster.record.owner
    if not isinstance(label := ad.get(ACCOUNTING_GROUP), str):
        return ""
    wanted = core.rules.group_named(label)
    group = core.rules.group_charged(owner, wanted)
    charged = f"it is charged to {owner}" + f" in the group {group}" * bool(group)
    if wanted and wanted != group:
        return f"{owner} is not a member of the group {wanted}, so {charged}"
    if (user := ad.get("AcctGroupUser", owner)) != owner:
        return f"its AcctGroupUser {unparse(user)[:200]} is another user, so {charged}"
    if not (wanted or label == owner or label.startswith(f"{NICE_GROUP}.")):
        return f"the pool has no group for {unparse(label[:200])}, so {charged}"
    return ""


def conditions(core: Manager, lane: Lane, nodes: list[NodeView]) -> Counter[str]:
    return Counter(_condition(core, lane, node) for node in nodes)


def tier_note(lane: Lane) -> str:
    if lane.line.tier is Tier.PREEMPTIBLE:
        return "it is preemptible, so it goes after all jobs that are not"
    return "it is boosted, so it goes before all jobs that are not" * (
        lane.line.tier is Tier.BOOSTED
    )


def _condition(core: Manager, lane: Lane, node: NodeView) -> str:
    if node.session is None or not node.profile.accepting:
        return "away"
    if node.profile.offline:
        return f"offline ({node.profile.offline})"
    if node.record.drained:
        return "drained"
    if node.set_aside or is_barred(node, lane):
        return "set aside for failing jobs"
    if node.is_site:
        pairing = node.pairings.get(lane.shape.id)
        if core.present.now_ms - node.heard_ms > 3 * core.rules.heartbeat_ms:
            return "silent"
        return "free" if pairing and vacancies(node, lane, pairing) else "busy"
    if (kept := node.reservation) and kept.lane.file == lane.file:
        return "preempting other jobs for it" if kept.displacing else "being kept for it"
    pairing = node.pairings.get(lane.shape.id)
    needs = pairing.needs if pairing else without(lane.shape.requests, core.rules.resources)
    is_free = times_it_fits(needs, node.free) and not (lane.shape.exclusive and node.by_lane)
    if not is_free:
        return "busy"
    return "being kept for a larger job" if kept else "free"
