"""What qs wait says of workflows and their nodes."""

import shlex

from qyard.cli.program import full_id, say
from qyard.cli.tables import visible
from qyard.client.connection import Json


def tell_of_troubles(report: Json, tally: str) -> None:
    if not (troubles := report["troubles"]):
        return
    say(f"qs: nodes: {tally}")
    for trouble in troubles:
        lines = map(visible, trouble["message"].splitlines())
        say(f"  {visible(full_id(trouble['id']))}: " + "\n    ".join(lines))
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
