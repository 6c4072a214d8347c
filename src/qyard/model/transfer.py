"""The files that travel with a job. Contents are named by their SHA-256, and called blobs."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from qyard.model.text import Text

Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
Stream = Literal["stdout", "stderr"]
Size = Annotated[int, Meta(ge=0, le=1 << 60)]


class Entry(Struct, frozen=True, omit_defaults=True):
    """Something in a sandbox. The blob of a tree is a manifest: the JSON of all that is in it."""

    path: str  # A tree's may be empty, which puts its contents at the top.
    kind: Literal["file", "tree", "dir", "link", "url"] = "file"
    digest: Digest | None = None
    size: Size = 0  # Of the blob.
    mode: Annotated[int, Meta(ge=0, le=0o777)] = 0o644
    mtime: Annotated[int, Meta(ge=0, le=1 << 40)] = 0
    target: str = ""  # Of a link, or the URL.
    total: Size = 0  # Of the files in a tree.
    role: Literal["", "program", "stdin", "stdout", "stderr", "checkpoint", "image"] = ""
    checksums: dict[str, str | int] = {}  # Of a program, for its job's ad.


class Transfer(Struct, frozen=True, omit_defaults=True):
    # "if_needed": only on a node of another FileSystemDomain. "unstated" is the same, but the
    # client may decide otherwise from what it knows of the pool.
    sandbox: Literal["always", "if_needed", "unstated", "never"] = "always"
    # The rules of --input and --output, as against those of a submit file.
    by_command: bool = False
    program: bool = True  # Whether it travels.
    pin_program: bool = False  # Run the frozen copy even where the job runs in place.
    snapshot: bool = False
    inputs: tuple[Text, ...] = ()  # As they were named.
    outputs: tuple[Text, ...] | None = None  # None: whatever is new.
    remaps: tuple[tuple[Text, Text], ...] = ()
    keep_paths: bool = False
    output_on: Literal["exit", "exit_or_evict", "success"] = "exit"
    checkpoint_exit_code: Annotated[int, Meta(ge=0, le=255)] | None = None
    checkpoint_files: tuple[Text, ...] | None = None
    workdir: str = ""  # Where in the sandbox the job starts.
    frozen: tuple[Entry, ...] = ()  # What all of the part's jobs get.
    image: bool = True  # Whether the container's image travels, if it is a file.

    @property
    def may_run_anywhere(self) -> bool:
        return self.sandbox != "never"
