"""What a broker asks each pool about a submission, and what the pool answers."""

from msgspec import Struct

from qyard.model.spec import Submission

MAX_SAMPLES = 20


class Inquiry(Struct, frozen=True):
    samples: Submission | None = None  # One job of each kind. Without any it is about the pool.
    count: int = 1  # Of the jobs that they stand for.
    key: str = ""
    is_at_home: bool = False  # The caller's host is set up to belong to this pool.


class Appraisal(Struct, frozen=True):
    identity: str  # Of the pool and the user, by whichever address they were reached.
    has_key: bool = False
    refusal: str = ""  # Why it could never run the jobs.
    nodes: int = 0  # That match, and take jobs now.
    rank: float = 0.0  # The jobs' Rank of the best of those.
    slots: int = 0  # How many such jobs those could run at once,
    free: int = 0  # and how many they could start now.
    waiting: int = 0  # Everybody's idle jobs.
