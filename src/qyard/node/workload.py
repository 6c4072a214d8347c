"""What the node's own jobs hold, for the threads that must tell their doings from others'."""

from collections.abc import Mapping

from qyard.model.resources import Amounts, gpus_in


class Workload:
    def __init__(self, agent_pid: int | None, claims: Mapping[int, Amounts]) -> None:
        self.agent_pid = agent_pid
        self.claims = claims  # By serial. The loop changes it, so threads copy it to iterate.
        self.has_news = False  # A job has been started.

    def take_news(self) -> bool:
        news, self.has_news = self.has_news, False
        return news

    def claimed(self, resource: str) -> int:
        return sum(claim.get(resource, 0) for claim in list(self.claims.values()))

    def claimed_gpus(self) -> set[str]:
        return {gpu for claim in list(self.claims.values()) for gpu in gpus_in(claim)}
