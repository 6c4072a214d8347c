"""DAG files laid out in a directory, and what they come to."""

import textwrap

import pytest

from qyard.formats.dag.reading import read_dag
from qyard.model.errors import InputError


def lay_out(directory, files):
    for name, text in files.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())


def read(directory, text, beside=(), **options):
    lay_out(directory, {"main.dag": text, **dict(beside)})
    return read_dag("main.dag", str(directory), **options)


def refusal(directory, text, beside=(), **options):
    with pytest.raises(InputError) as caught:
        read(directory, text, beside, **options)
    return caught.value


def nodes(dag):
    return {node.name: node for node in dag.workflow.nodes}


def edges(dag):
    names = list(nodes(dag))
    links = dag.workflow.links
    return {f"{names[p]}>{names[c]}" for link in links for p in link.parents for c in link.children}


def variables(node):
    return {one.name: one.value for one in node.variables}
