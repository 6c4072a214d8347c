"""A #SBATCH or #PBS script, as it was when it was submitted."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class Script(Struct, frozen=True, omit_defaults=True):
    """It runs in place of the first word of its job's `argv`, which is only its name."""

    kind: Literal["slurm", "pbs"]
    interpreter: tuple[str, ...]
    text: str
    variables: dict[str, str] = {}  # Those of its system that are known at submit.
    appends: bool = False  # To its stdout and stderr, instead of emptying them first.
    tasks: Annotated[int, Meta(ge=1, le=1 << 20)] = 1  # On all of its nodes together.
    warning_signal: Annotated[int, Meta(ge=0, le=64)] = 0
    warning_s: Annotated[int, Meta(ge=0, le=65_535)] = 0  # Before the time limit.
    warns_shell: bool = False  # Otherwise the signal is for what srun has started.
