"""Counting what jobs ask for against what a node has."""

from collections.abc import Mapping

Amounts = Mapping[str, int]

_SPELLING = {"cpus": "Cpus", "memory": "Memory", "disk": "Disk", "gpus": "GPUs"}


def attribute_name(resource: str) -> str:
    """The resource's name in a node's ad; a job's has "Request" in front."""
    return _SPELLING.get(resource) or resource.capitalize()


def times_it_fits(requests: Amounts, free: Amounts) -> int:
    """How many such jobs fit. Every job asks for a CPU, so the number is finite."""
    return max(0, min([free.get(name, 0) // amount for name, amount in requests.items() if amount]))


def take(free: dict[str, int], requests: Amounts) -> None:
    for name, amount in requests.items():
        free[name] = free.get(name, 0) - amount


def give_back(free: dict[str, int], requests: Amounts) -> None:
    for name, amount in requests.items():
        free[name] += amount


def resize(free: dict[str, int], old_total: Amounts, new_total: Amounts) -> None:
    """Keeps what is in use while the node grows or shrinks, so `free` may go below zero."""
    for name in {*old_total, *new_total}:
        free[name] = free.get(name, 0) + new_total.get(name, 0) - old_total.get(name, 0)
