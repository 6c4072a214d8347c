"""Numbers that a peer sends. A decoder refuses those that could not be stored or reckoned with."""

from typing import Annotated

from msgspec import Meta

from qyard.model.limits import MAX_REQUEST

MAX_RESOURCES = 4_096  # Kinds that one node has, with each GPU as one.

Natural = Annotated[int, Meta(ge=0, le=1 << 62)]
Span = Annotated[int, Meta(ge=0, le=1 << 44)]  # In milliseconds: some centuries.
StreamNumber = Annotated[int, Meta(ge=0, le=1)]
Requests = dict[str, Annotated[int, Meta(ge=0, le=MAX_REQUEST)]]
Resources = Annotated[
    dict[str, Annotated[int, Meta(ge=-(1 << 60), le=1 << 60)]], Meta(max_length=MAX_RESOURCES)
]
Serials = Annotated[tuple[Natural, ...], Meta(max_length=4_096)]
HeldSerials = Annotated[tuple[Natural, ...], Meta(max_length=500_000)]
