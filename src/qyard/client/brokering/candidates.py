"""Which pools a user has."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from qyard.client import endpoints, known_pools
from qyard.client.personal import home_directory
from qyard.host import layout
from qyard.model.errors import InputError, suggestion
from qyard.wire.addresses import format_address
from qyard.wire.pins import parse_pin


class Candidate(NamedTuple):
    name: str  # As ids have it: the latest that the user gave, or else the place.
    place: str  # `personal`, a login's address, or the path of a directory or a token.


def place_of(name: str) -> str:
    """The one spelling of what `--pool` takes."""
    if (name := known_pools.meaning(name)) == "personal":
        return name
    if "/" in name or os.path.isfile(name) or _is_pool(name):
        return "personal" if (path := os.path.abspath(name)) == home_directory() else path
    addresses, _ = parse_pin(name)
    return format_address(next(filter(known_pools.login_at, addresses), addresses[0]))


def named(name: str) -> Candidate:
    place = place_of(name)
    names = [one for one, meant in known_pools.all_names().items() if meant == place]
    return Candidate(names[-1] if names else place, place)


def known() -> list[Candidate]:
    """The logins, the named ones, the usual one and this host's, and the personal if it exists."""
    names = [*known_pools.login_names(), *known_pools.all_names()]
    names += [n for n in (known_pools.default_pool(), known_pools.system_pool()) if n != "personal"]
    names += ["personal"] * _is_pool(home_directory())
    return sorted({named(name) for name in names if name})


def among(names: Iterable[str] | None) -> list[Candidate]:
    """Somebody who has no pool at all gets a personal one, as from any other command."""
    if names is None:
        return known() or [named("personal")]
    if not (chosen := [name.strip() for name in names if name.strip()]):
        raise InputError("no pool is named", fix="qs pools lists them", where="--among")
    return sorted({existing(name) for name in chosen})


def existing(name: str) -> Candidate:
    try:
        endpoints.find_endpoint(name)
    except InputError as error:
        close = suggestion(name, [candidate.name for candidate in known()])
        raise InputError(error.cause, fix=close or error.fix, where=error.where) from None
    return named(name)


def is_this_hosts(candidate: Candidate) -> bool:
    return bool(system := known_pools.system_pool()) and place_of(system) == candidate.place


def _is_pool(directory: str) -> bool:
    return os.path.exists(os.path.join(directory, layout.MANAGER_CONFIG))
