"""condor_rm, condor_hold and condor_release."""

from functools import partial

from qyard.cli.program import say
from qyard.client.queue import Queue, open_queue
from qyard.compat.condor.queue import all_of, is_id, known, owned_by
from qyard.compat.condor.words import Option, Words
from qyard.model.errors import InputError

_OPTIONS = {"all": Option(1), "constraint": Option(1, 1)}
_REASON = {"reason": Option(1, 1)}
# By command: the pool's action, HTCondor's words for it, and the options that only it has.
_COMMANDS = {
    "condor_rm": ("cancel", "remove", "marked for removal", {"forcex": Option(1), **_REASON}),
    "condor_hold": ("hold", "hold", "held", _REASON),
    "condor_release": ("release", "release", "released", {}),
}


def _act(command: str, arguments: list[str]) -> int:
    action, verb, done, own_options = _COMMANDS[command]
    words = Words(command, arguments, _OPTIONS | own_options)
    conditions = words.values("constraint")
    if words.has("all") == bool(words.plain or conditions):
        raise InputError("name the jobs in one way", fix="give ids, users or -constraint; or -all")
    ids, queue, status = [word for word in words.plain if is_id(word)], open_queue(), 0
    groups = {f'jobs of user "{w}"': owned_by(w) for w in words.plain if not is_id(w)}
    groups |= {f"jobs matching constraint ({text})": all_of([text]) or "" for text in conditions}
    if words.has("all"):
        groups["jobs"] = owned_by(queue.owner())

    reason = words.last("reason")
    obeyed = _act_on(queue, action, ids, reason) if ids else set()
    for name in ids:
        cluster, _, proc = name.partition(".")
        if name.removesuffix(".") in obeyed:
            every = f"All jobs in cluster {cluster} have been"
            print(f"Job {name} {done}" if proc else f"{every} {done}")
        else:
            status, all_in = 1, f"Couldn't find/{verb} all jobs in cluster {cluster}"
            say(f"Job {name} not found, or not in a state to {verb}" if proc else all_in)
    for jobs, condition in groups.items():
        if queue.act(action, [], condition, reason=reason):
            print(f"All {jobs} have been {done}")
        else:
            say(f"Couldn't find/{verb} all {jobs}")
            status = 1
    return status


def _act_on(queue: Queue, action: str, names: list[str], reason: str) -> set[str]:
    ids = known(queue, names)
    if action != "cancel":
        return {one for one in ids if queue.act(action, [one], reason=reason)}
    if ids:
        queue.act(action, ids, reason=reason)
    return set(ids)  # Also those that have just ended: tools clean up without looking first.


condor_rm, condor_hold, condor_release = (partial(_act, command) for command in _COMMANDS)
