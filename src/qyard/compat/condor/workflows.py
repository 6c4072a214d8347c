"""Workflows in condor_q. A workflow's own job stands where DAGMan's would."""

import os
from collections.abc import Iterable, Iterator, Mapping

from qyard.client.connection import Json
from qyard.client.queue import LIVE_STATES, Queue, job_id


def is_workflow(ad: Json) -> bool:
    return "DAG_NodesTotal" in ad


def batch_name(ad: Json) -> str:
    number = ad["ClusterId"]
    if not is_workflow(ad):
        return str(ad.get("JobBatchName", f"ID: {number}"))
    return str(ad.get("JobBatchName", f"{os.path.basename(ad['Argv'][-1])}+{number}"))


def with_their_nodes(queue: Queue, ads: Iterable[Json]) -> Iterator[Json]:
    """The jobs, and then the live ones of the workflows among them, at any depth."""
    seen = set()
    while True:
        workflows = []
        for ad in ads:
            if (name := job_id(ad)) not in seen:
                seen.add(name)
                workflows += [str(ad["ClusterId"])] * is_workflow(ad)
                yield ad
        if not workflows:
            return
        ads = queue.jobs([], LIVE_STATES, f"member(DAGManJobId, {{{', '.join(workflows)}}})")


def ancestry(ad: Json, firsts: Mapping[int, Json]) -> list[int]:
    """Its cluster, after those of the listed workflows that it is in, the outermost first."""
    numbers = [ad["ClusterId"]]
    # A job may set the attribute for itself, so only an earlier workflow is believed.
    while isinstance(above := ad.get("DAGManJobId"), int) and above < numbers[-1]:
        if not is_workflow(ad := firsts.get(above, {})):
            break
        numbers.append(above)
    return numbers[::-1]


def as_tree(ads: Iterable[Json]) -> Iterator[Json]:
    """Each node's jobs follow their workflow, with the node's name where the owner's would be."""
    listed = list(ads)
    workflows = {ad["ClusterId"]: ad for ad in listed if is_workflow(ad)}
    for line, ad in sorted(((ancestry(ad, workflows), ad) for ad in listed), key=lambda p: p[0]):
        label = f"{' ' * (len(line) - 1)}|-{ad.get('DAGNodeName')}"
        yield ad | {"NodeLabel": label} if line[1:] else ad
