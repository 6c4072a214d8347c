"""What qs wait says of workflows and their nodes."""

import shlex

from qyard.cli.program import full_id, say
from qyard.cli.summary import failures, quote_stderr
from qyard.cli.tables import paragraph, visible
from qyard.client.connection import Json
from qyard.client.queue import Queue


def tell_of_troubles(queue: Queue, report: Json, tally: str) -> None:
    if not (troubles := report["troubles"]):
        return
    say(f"qs: nodes: {tally}")
    for trouble in troubles:
        say(f"  {visible(full_id(trouble['id']))}: {paragraph(trouble['message'], '    ')}")
        if trouble.get("has_job"):
            for group in failures(queue, [trouble["id"]])["groups"][:1]:
                quote_stderr(queue, group)
    hints = []
    for trouble in troubles:
        name, workflow = shlex.quote(visible(trouble["id"])), trouble["id"].partition("/")[0]
        if trouble["kind"] == "stuck":
            hints += [f"qs why {workflow}"]
            hints += [f"qs release {workflow}"] * ("is held" in trouble["message"])
        elif trouble["kind"] == "failed":
            if not any(hint.startswith("qs retry") for hint in hints):
                hints.append(f"qs logs {name} --stderr" if trouble["has_job"] else f"qs why {name}")
            hints.append(f"qs retry {workflow}")
    if hints:
        say(f"  next: {'; '.join(dict.fromkeys(hints))}")
