"""Sending a submission to one of several pools, and never to two."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from qyard.client import preflight, scripts
from qyard.client.brokering import candidates, claims
from qyard.client.brokering.asking import Answers, ask_all
from qyard.client.brokering.candidates import Candidate
from qyard.client.brokering.choosing import choose
from qyard.client.connection import Json, encode
from qyard.client.known_pools import default_pool
from qyard.client.parts import count_jobs
from qyard.client.places import placing_errors
from qyard.client.queue import Queue, open_queue
from qyard.client.submission import Options, Warn
from qyard.model.appraisals import Appraisal
from qyard.model.errors import QyardError, RefusedError, UnreachableError
from qyard.model.validation import decode_submission


class Placed(NamedTuple):
    pool: str
    queue: Queue
    answer: Json


def place(
    body: Json,
    options: Options,
    warn: Warn,
    among: Iterable[str] | None = None,
    parents_pool: str | None = None,
) -> Placed:
    """Once a pool is chosen there is no second choice: its silence may hide a yes."""
    with placing_errors(body) as plain:
        decode_submission(encode(plain))
        if options.get("check") is not False:
            preflight.check(plain)
        preflight.check_logs(plain)
    key, is_users_key = body["key"], bool(options.get("key"))
    if not (where := claims.place_of(key)):
        pools = candidates.among(among)
        if body["after"]:
            pools = [_beside_parents(parents_pool, pools if among is not None else None)]
        where = claims.claim(key, _select(pools, plain, key * is_users_key, warn).place)
    chosen = candidates.named(where)
    try:
        queue = open_queue(where)
        answer = queue.submit(scripts.name_pool(body, where), warn, check=False)
    except UnreachableError as error:
        fix = f"repeat this with --broker --key {key} once it answers; the job goes nowhere else"
        raise UnreachableError(
            f"{chosen.name} may have the job, but {error.cause}", fix=fix
        ) from None
    if not is_users_key:
        claims.release(key)
    return Placed(chosen.name, queue, answer)


def _beside_parents(pool: str | None, allowed: list[Candidate] | None) -> Candidate:
    theirs = candidates.existing(pool or default_pool())
    if allowed is not None and theirs not in allowed:
        raise RefusedError(f"the jobs that it waits for are in {theirs.name}, which is left out")
    return theirs


def _select(pools: list[Candidate], body: Json, users_key: str, warn: Warn) -> Candidate:
    answers = ask_all(pools, body, users_key, partial(_is_enough, bool(users_key)))
    heard = {pool: one for pool, one in answers.items() if isinstance(one, Appraisal)}
    silent = {pool: one for pool, one in answers.items() if isinstance(one, QyardError)}
    if earlier := next((pool for pool, one in heard.items() if one.has_key), None):
        return earlier
    chosen = choose(heard, sum(map(count_jobs, body["parts"])), body["key"])
    if chosen is None:
        reasons = {pool: one.refusal for pool, one in heard.items()}
        reasons |= {pool: error.cause for pool, error in silent.items()}
        raise (RefusedError if heard else UnreachableError)(
            "no pool can take the job:" + _listed(reasons),
            fix="change the job; or let it wait in one pool, with --pool in place of --broker",
        )
    if users_key and silent:
        raise UnreachableError(
            "nothing was queued, since a pool that cannot be asked may have this key already:"
            + _listed({pool: error.cause for pool, error in silent.items()}),
            fix=f"try again; or, if it cannot have it: --among {','.join(p.name for p in heard)}",
        )
    for pool, error in silent.items():
        warn(f"left out {pool.name}: {error.cause}")
    if not heard[chosen].slots:
        warn(f"no node could take it now; in {chosen.name} it waits for one, a pilot or a site")
    return chosen


def _is_enough(needs_all: bool, answers: Answers) -> bool:
    heard = [one for one in answers.values() if isinstance(one, Appraisal)]
    return any(one.has_key or not (needs_all or one.refusal) for one in heard)


def _listed(reasons: dict[Candidate, str]) -> str:
    """What a pool says is not to act on the terminal."""
    lines = (f"{pool.name}: {reason}" for pool, reason in sorted(reasons.items()))
    return "".join("\n  " + "".join(c if c.isprintable() else " " for c in line) for line in lines)
