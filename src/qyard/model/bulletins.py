"""How a site tells its upstream of the directory. Any message may be lost, repeated or late."""

from typing import Annotated

from msgspec import Meta, Struct

TOPIC = "directory"  # Of the notes that carry them.

_Count = Annotated[int, Meta(ge=0, le=1 << 62)]
_Time = Annotated[int, Meta(ge=-(1 << 62), le=1 << 62)]


class Change(Struct, frozen=True, array_like=True, gc=False):
    key: str
    version: _Count
    body: bytes = b""  # An ad as JSON. Empty: the entry has gone.
    is_patch: bool = False  # The body has only attributes that have changed.


class Cursor(Struct, frozen=True, array_like=True):
    """How much of one site's section somebody holds."""

    epoch: _Count = 0  # Drawn afresh whenever the site's qm starts.
    version: _Count = 0  # All changes up to here, but for those that a later one has overtaken.
    exact: _Count = 0  # The last version at which the copy was the same as the original.


class Update(Struct, frozen=True, array_like=True):
    path: str  # Of the site, from the sender down. Empty for the sender itself.
    held: Cursor  # By the sender.
    floor: _Count  # It has forgotten the deletions up to here.
    vouched_ms: _Time  # For `held.exact`, on the receiver's clock.
    since: Cursor | None = None  # The changes are of use only to a copy that stands just here.
    upto: _Count = 0
    changes: tuple[Change, ...] = ()


class Bulletin(Struct, frozen=True, array_like=True):
    number: _Count  # Rises within a session.
    updates: bytes  # In MessagePack, deflated.


class BulletinReceipt(Struct, frozen=True, array_like=True):
    number: _Count
    clock_ms: _Time
    cursors: dict[str, Cursor] = {}
    refusals: dict[str, str] = {}
