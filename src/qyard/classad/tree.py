"""The syntax tree. Runs of operators are flat, so a long expression is not a deep one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from qyard.classad.scalars import Scalar


class Literal(NamedTuple):
    value: Scalar


class Name(NamedTuple):
    name: str
    absolute: bool = False  # `.name`


class Group(NamedTuple):
    inner: Node


class Unary(NamedTuple):
    operator: str
    operand: Node


class Chain(NamedTuple):
    """Binary operators applied from left to right. None binds tighter than the one before it."""

    first: Node
    links: tuple[tuple[str, Node], ...]


class Elvis(NamedTuple):
    options: tuple[Node, ...]


class Choice(NamedTuple):
    """`a ? b : c ? d : otherwise`"""

    cases: tuple[tuple[Node, Node], ...]
    otherwise: Node


class Path(NamedTuple):
    """Selections (a name) and subscripts (a node)."""

    base: Node
    steps: tuple[str | Node, ...]


class Call(NamedTuple):
    name: str
    arguments: tuple[Node, ...]


class ListOf(NamedTuple):
    items: tuple[Node, ...]


class Record(NamedTuple):
    attributes: tuple[tuple[str, Node], ...]


Node = Literal | Name | Group | Unary | Chain | Elvis | Choice | Path | Call | ListOf | Record


def bare(node: Node) -> Node:
    while isinstance(node, Group):
        node = node.inner
    return node


def children(node: Node) -> Iterable[Node]:
    match node:
        case Literal() | Name():
            return ()
        case Group(child) | Unary(_, child):
            return (child,)
        case Chain(first, links):
            return [first, *(operand for _, operand in links)]
        case Choice(cases, otherwise):
            return [*(part for case in cases for part in case), otherwise]
        case Path(base, steps):
            return [base, *(step for step in steps if not isinstance(step, str))]
        case Elvis(nodes) | Call(_, nodes) | ListOf(nodes):
            return nodes
        case Record(attributes):
            return [value for _, value in attributes]


def levels(root: Node) -> list[list[Node]]:
    """Every node, by its distance from the root. It needs no stack, whatever the height."""
    found = [[root]]
    while below := [
        child for node in found[-1] if type(node) not in (Literal, Name) for child in children(node)
    ]:
        found.append(below)
    return found
