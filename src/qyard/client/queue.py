"""The pool's routes, as functions of job ids. `qs` and the public classes both stand on this."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence

from qyard.client import pool_ids, preflight, sandboxing
from qyard.client.connection import LONG_POLL_S, PATIENCE_S, Connection, Json, repeatable_with
from qyard.client.endpoints import find_endpoint
from qyard.client.personal import home_directory
from qyard.client.places import placing_errors
from qyard.client.submission import Warn
from qyard.host import housemates
from qyard.model.ranges import RangeSet

LIVE_STATES = ("waiting", "idle", "running", "suspended", "held")
ALL_STATES = (*LIVE_STATES, "done", "failed", "cancelled")
FOREVER_S = float("inf")
FIRST_POLL_S = 0.3  # Only an answer can say that the courier is to be started.
TERMS_HOLD_S = 1
COURIER_PATIENCE_S = 60
_ERRANDS = ("outputs", "log", "workflows")


def job_id(ad: Json) -> str:
    return f"{ad['ClusterId']}.{ad['ProcId']}"


def is_live(counts: dict[str, int]) -> bool:
    return any(counts.get(state) for state in LIVE_STATES)


def is_unfinished(progress: Json) -> bool:
    is_coming = any(progress.get(errand, {}).get("coming") for errand in _ERRANDS)
    return is_coming or is_live(progress["counts"])


def has_succeeded(progress: Json) -> bool:
    counts = progress["counts"]
    return counts["done"] == sum(counts.values()) and not progress.get("outputs", {}).get("blocked")


def open_queue(pool: str | None = None) -> "Queue":
    """Of that pool, or of the one that the user's settings lead to."""
    return Queue(Connection(find_endpoint(pool)))


class Queue:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._terms: tuple[float, Json] | None = None

    def submit(self, submission: Json, warn: Warn, *, check: bool, awaits_log: bool = True) -> Json:
        with placing_errors(submission) as plain:
            return self._submit(plain, warn, check, awaits_log)

    def _submit(self, submission: Json, warn: Warn, check: bool, awaits_log: bool) -> Json:
        if check:
            preflight.check(submission)
        if has_log := any(part["job"].get("log") for part in submission["parts"]):
            preflight.check_logs(submission)
            submission = submission | {"courier": self.connection.courier.name}
        if submission["parts"][0]["job"].get("script"):
            from qyard.client.script_settling import settle

            submission = settle(submission, self, warn)
        terms = self._pool_terms(submission["host"])
        housemates.sign_in(home_directory())
        submission = sandboxing.settled(
            submission, by_default=terms["sandbox"], shared=terms["shared"]
        )
        with repeatable_with(submission["key"]):
            if any(part["job"].get("transfer") for part in submission["parts"]):
                from qyard.client.files.shipping import submit_with_files

                answer = submit_with_files(self.connection, submission, terms["calculate"])
            else:
                answer = self.connection.call("submit", submission)
        if not submission.get("step"):
            pool_ids.forget_brokered()
        for warning in answer["warnings"]:
            warn(warning)
        if (
            has_log
            and awaits_log
            and (problem := self._await_announcement([str(answer["cluster"])]))
        ):
            warn(f"the jobs are queued, but their log is behind: the courier {problem}")
        return answer

    def is_sandboxed(self, submission: Json) -> bool:
        """Whether the jobs of a command would get a sandbox."""
        default = self._pool_terms(submission["host"])["sandbox"]
        return bool(submission["parts"][0]["job"].get("transfer", default))

    def jobs(
        self,
        ids: Sequence[str] = (),
        states: Sequence[str] = (),
        where: str | None = None,
        *,
        fold: bool = False,
    ) -> Iterator[Json]:
        return self.pages("jobs", {"ids": ids, "states": states, "where": where, "fold": fold})

    def submissions(
        self, states: Sequence[str] = (), first: int = 0, *, by_workflow: bool = False
    ) -> Iterator[Json]:
        request = {"states": states, "start": (first, 0), "by_workflow": by_workflow}
        return self.pages("submissions", request)

    def rolls(self, states: Sequence[str] = ()) -> Iterator[Json]:
        """Pages of submissions in the brief form, in which a workflow stands for its nodes."""
        pages = self._whole_pages("submissions", {"states": states, "brief": True, "start": (0, 0)})
        yield (first := next(pages))
        if first["next"] is not None:
            from qyard.client.prefetching import prefetched

            yield from prefetched(pages)

    def owner(self) -> str:
        """Who the caller is to the pool."""
        return str(self.connection.call("whoami", {})["user"])

    def nodes(self, where: str | None = None) -> list[Json]:
        nodes: list[Json] = self.connection.call("nodes", {"where": where})["nodes"]
        return nodes

    def act(
        self,
        action: str,
        ids: Sequence[str],
        where: str | None = None,
        changes: Json | None = None,
        patience_s: float = PATIENCE_S,
        reason: str = "",
    ) -> int:
        request: Json = {"action": action, "ids": ids, "where": where, "changes": changes}
        request |= {"reason": reason} if reason else {}
        if action == "retry":  # Repeated, it could run a job that fails fast once too often.
            self.counts(ids)
            patience_s = 0
        count = int(self.connection.call("act", request, patience_s)["count"])
        if action == "retry" and ids:
            self._await_announcement(ids)
        return count

    def edit(
        self, ids: Sequence[str], where: str | None, changes: Json, attributes: Mapping[str, str]
    ) -> Json:
        request = {"action": "edit", "ids": ids, "where": where, "changes": changes}
        return self.connection.call("act", {**request, "attributes": dict(attributes)})

    def why(self, ids: Sequence[str]) -> list[Json]:
        explained: list[Json] = self.connection.call("why", {"ids": ids})["jobs"]
        return explained

    def fetch(
        self, ids: Sequence[str], target: str | None, *, is_final: bool = False
    ) -> Iterator[tuple[Json, str]]:
        """Writes the jobs' outputs. Gives each parcel, and what kept it from being written."""
        from qyard.client.files.delivery import Delivery

        for parcel in self.pages("outputs", {"ids": ids}):
            is_home = parcel["is_home"] and target is None
            delivery = Delivery(
                self.connection, parcel, None if is_home else os.path.abspath(target or ".")
            )
            delivery.run()
            problem = delivery.problem
            if is_final and not delivery.could_improve:
                delivery.problem = ""  # There is nothing left to wait for.
            if (is_home or is_final) and not delivery.problem:
                self.connection.call("delivered", {"receipts": [delivery.receipt]})
            yield parcel, problem

    def progress(self, ids: Sequence[str]) -> Json:
        return self.connection.call("wait", {"ids": ids})

    def counts(self, ids: Sequence[str]) -> dict[str, int]:
        counts: dict[str, int] = self.progress(ids)["counts"]
        return counts

    def watch(
        self,
        ids: Sequence[str],
        *,
        interval_s: float = LONG_POLL_S,
        timeout_s: float | None = None,
        until_held: bool = False,
        until_relay: bool = False,
    ) -> Iterator[Json]:
        """The jobs' progress, at least every interval, until they have all ended."""
        request = {"ids": ids, "until_held": until_held, "until_relay": until_relay}
        request["retry_outputs"] = True
        for answer in self._poll("wait", request, interval_s, timeout_s):
            request |= {"ids": answer["ids"], "retry_outputs": False}
            yield answer
            if not is_unfinished(answer) or (until_held and answer["stuck"]):
                return

    def as_completed(self, cluster: int, count: int, timeout_s: float | None) -> Iterator[Json]:
        awaited = RangeSet.span(0, count)
        request: Json = {"cluster": cluster, "awaited": [(0, count)]}
        for answer in self._poll("harvest", request, LONG_POLL_S, timeout_s):
            for ad in answer["jobs"]:
                awaited.remove(ad["ProcId"], ad["ProcId"] + 1)
                yield ad
            if not awaited:
                return
            request["awaited"] = list(awaited.spans())

    def harvest(
        self, awaited: Mapping[int, Sequence[tuple[int, int]]], timeout_s: float
    ) -> list[Json]:
        """Some of these jobs that have ended, as soon as there are any."""
        (cluster, spans), *others = awaited.items()
        request = {"cluster": cluster, "awaited": spans, "also": others, "timeout_s": timeout_s}
        ads: list[Json] = self.connection.call("harvest", request)["jobs"]
        return ads

    def _await_announcement(self, ids: Sequence[str]) -> str:
        """Returns once the jobs' submit events are in their logs, or says why they are not."""
        left, deadline = 0, FOREVER_S
        while time.monotonic() < deadline:
            answer = self.connection.call("announced", {"ids": ids, "timeout_s": 1})
            if not answer["coming"]:
                return str(answer["problem"])
            if answer["coming"] != left:
                left, deadline = answer["coming"], time.monotonic() + COURIER_PATIENCE_S
        return f"has written nothing for {COURIER_PATIENCE_S} s"

    def _pool_terms(self, host: str) -> Json:
        if self._terms is None or time.monotonic() - self._terms[0] > TERMS_HOLD_S:
            self._terms = time.monotonic(), self.connection.call("terms", {"host": host})
        return self._terms[1]

    def pages(self, route: str, request: Json) -> Iterator[Json]:
        for page in self._whole_pages(route, request):
            yield from page[route]

    def _whole_pages(self, route: str, request: Json) -> Iterator[Json]:
        while True:
            yield (page := self.connection.call(route, request))
            if page["next"] is None:
                return
            request["start"] = page["next"]

    def _poll(
        self, route: str, request: Json, interval_s: float, timeout_s: float | None
    ) -> Iterator[Json]:
        deadline = time.monotonic() + (FOREVER_S if timeout_s is None else timeout_s)
        patience_s = FIRST_POLL_S if interval_s == LONG_POLL_S else interval_s
        while True:
            left_s = max(0, deadline - time.monotonic())
            request["timeout_s"], patience_s = min(patience_s, left_s), interval_s
            answer = self.connection.call(route, request, left_s)
            yield answer
            if time.monotonic() >= deadline and not answer.get("jobs"):
                raise TimeoutError(f"the jobs have not ended after {timeout_s:g} s")
