"""An open step as the courier gets it, with the values of DAGMan's macros."""

from collections import Counter
from itertools import islice
from typing import Literal

from msgspec.structs import replace

from qyard.model.progress import Ending, NodeProgress, Phase, Stage, Standing
from qyard.model.steps import Step
from qyard.model.workflow import NOT_SUBMITTED
from qyard.workflow.flow import Flow
from qyard.workflow.verdicts import max_retries

MAX_PARENT_CHARS = 2_000  # As in DAGMan.
MAX_EXITS_LISTED = 10_000

_KINDS: dict[Phase, Literal["pre", "post", "hold", "submit"]] = {
    Phase.PRE: "pre",
    Phase.SUBMIT: "submit",
    Phase.POST: "post",
    Phase.HOLD: "hold",
}


def open_tickets(flow: Flow) -> dict[int, bool]:
    """And whether each is withdrawn."""
    rows, own = flow.board.rows, (flow.course.ticket, flow.status_ticket)
    found = {ticket: rows[place].stop is not None for ticket, place in flow.board.tickets.items()}
    return found | dict.fromkeys(filter(None, own), False)


def step(flow: Flow, ticket: int) -> Step:
    board, graph, facts = flow.board, flow.graph, _of_workflow(flow)
    if (place := board.tickets.get(ticket)) is None:
        if ticket == flow.status_ticket:
            return Step(board.cluster, str(ticket), "status")
        if flow.course.stage is Stage.BEGIN:
            return Step(board.cluster, str(ticket), "begin", facts=facts)
        return _end(flow, ticket, facts)
    kind, place = _KINDS[board.rows[place].phase], max(place, ~place)
    node, row = graph.nodes[place], board.row(place)
    facts |= {"NODE": node.name, "JOB": node.name, "RETRY": str(row.retry)}
    facts["MAX_RETRIES"] = str(max_retries(node, row))
    if row.ending and row.ending.code == NOT_SUBMITTED:  # So a POST script knows of the last try.
        facts["RETRY"] = facts["MAX_RETRIES"]
    if kind != "submit":
        facts |= {} if kind == "pre" else _of_jobs(row)
        return Step(board.cluster, str(ticket), kind, node, facts=facts)
    text = None if node.description is None else graph.workflow.descriptions[node.description]
    is_afresh = graph.settings.is_afresh if row.is_outdated is None else row.is_outdated
    parents = _parents(flow, place)
    return Step(board.cluster, str(ticket), kind, node, text, facts, parents, is_afresh)


def _of_workflow(flow: Flow) -> dict[str, str]:
    counts = flow.board.counts
    found = {
        "DAGID": flow.board.cluster,
        "DAG_STATUS": flow.course.status,
        "NODE_COUNT": counts.total(),
        "QUEUED_COUNT": counts[Standing.IDLE] + counts[Standing.RUNNING] + counts[Standing.HELD],
        "DONE_COUNT": counts[Standing.DONE],
        "FAILED_COUNT": counts[Standing.FAILED],
        "FUTILE_COUNT": counts[Standing.FUTILE],
    }
    return {name: str(value) for name, value in found.items()}


def _of_jobs(row: NodeProgress) -> dict[str, str]:
    ending = row.ending or Ending(-1, int(bool(row.job)))
    cluster, totals = row.job if ending.count else -1, Counter[int]()
    for code, count in ending.exits:
        totals[code] += count
    exits = (str(code) for code, count in ending.exits for _ in range(count))
    return {
        "JOBID": f"{cluster}.{ending.count - 1}",
        "CLUSTERID": str(cluster),
        "JOB_COUNT": str(ending.count),
        "RETURN": str(ending.code),
        "SUCCESS": str(not ending.code),
        "PRE_SCRIPT_RETURN": str(row.pre_code),
        "JOB_ABORT_COUNT": str(ending.removed),
        "EXIT_CODES": ",".join(map(str, sorted(totals))),
        "EXIT_CODE_COUNTS": ",".join(f"{code}:{totals[code]}" for code in sorted(totals)),
        "EXIT_CODE_LIST": ",".join(islice(exits, MAX_EXITS_LISTED)),
    }


def _parents(flow: Flow, place: int) -> tuple[str, ...]:
    names: dict[str, None] = {}
    length = 0
    for parent in flow.graph.parents(place):
        if (name := flow.graph.nodes[parent].name) not in names:
            names[name] = None
            if (length := length + len(name) + 1) > MAX_PARENT_CHARS:
                return ()
    return tuple(names)


def _end(flow: Flow, ticket: int, facts: dict[str, str]) -> Step:
    board, nodes, code = flow.board, flow.graph.nodes, flow.course.exit_code

    def named(phase: Phase) -> tuple[str, ...]:
        plain = ((p, node) for p, node in enumerate(nodes) if node.role not in ("service", "final"))
        return tuple(node.name for place, node in plain if board.phase(place) is phase)

    facts |= {"RETURN": str(code), "SUCCESS": str(not flow.course.is_unfinished)}
    if not flow.course.is_unfinished:
        return Step(board.cluster, str(ticket), "end", facts=facts)
    done, failed = named(Phase.DONE), named(Phase.FAILED)
    tried = () if flow.graph.settings.rescue_resets_retries else enumerate(nodes)
    rows = ((node, board.row(place)) for place, node in tried if node.retries)
    left = {node.name: max_retries(node, row) - row.retry for node, row in rows}
    ending = Step(board.cluster, str(ticket), "end", facts=facts)
    return replace(ending, done=done, failed=failed, retries_left=left)
