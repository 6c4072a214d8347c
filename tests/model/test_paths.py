import json
import posixpath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qyard.model.errors import InputError
from qyard.model.limits import MAX_INPUTS
from qyard.model.manifests import decode_manifest
from qyard.model.outputs import Outputs
from qyard.model.spec import JobSpec
from qyard.model.transfer import Entry, Transfer

PATHS = st.lists(st.sampled_from(["a", "b", "..", ".", "", "a b", "\0"]), max_size=4).map("/".join)
NAMES = st.sampled_from(["a", "a/", "a/b", "./b", ".", "a/b/"])


def outputs_of(transfer, **streams):
    return Outputs(JobSpec(("x",), "/home/w", transfer=transfer, **streams), {})


@pytest.mark.parametrize("stdout", ["/dev/stdout", "/dev//tty", "logs/"])
def test_a_stream_is_not_delivered_in_place_of_a_device_or_a_directory(stdout):
    with pytest.raises(InputError, match="cannot be delivered as"):
        outputs_of(Transfer(), stdout=stdout).check()


def test_each_of_as_many_outputs_as_are_allowed_finds_its_remap():
    names = tuple(f"d/{n}" for n in range(MAX_INPUTS))
    outputs = outputs_of(Transfer(outputs=names, remaps=tuple((n, f"{n}.new") for n in names)))
    outputs.check()
    found = [outputs.destinations(Entry(name)) for name in names]
    assert found == [[(f"/home/w/{name}.new", "")] for name in names]


@settings(derandomize=True, max_examples=500)
@given(PATHS, st.none() | st.lists(NAMES, max_size=2).map(tuple), st.booleans(), NAMES)
def test_whatever_a_node_lists_lands_where_its_owner_allowed(path, outputs, keep_paths, remapped):
    try:
        (entry,) = decode_manifest(json.dumps([{"path": path, "digest": "0" * 64}]).encode())
    except InputError:
        return
    transfer = Transfer(outputs=outputs, keep_paths=keep_paths, remaps=((remapped, "/far/away"),))
    for destination in outputs_of(transfer).destinations(entry):
        whole = posixpath.normpath(posixpath.join(*destination))
        assert whole == "/far/away" or whole.startswith(("/home/w/", "/far/away/"))


@pytest.mark.parametrize(
    "entry",
    [
        {"path": "a"},
        {"path": "a", "digest": "../" + "0" * 61},
        {"path": "a", "digest": "0" * 64 + "\n"},
        {"path": "a", "digest": "0" * 64, "mode": 0o4755},
        {"path": "a", "digest": "0" * 64, "kind": "tree"},
        {"path": "a", "kind": "url", "target": "http://example.org/a"},
        {"path": "a", "kind": "link"},
    ],
)
def test_a_malformed_manifest_is_refused(entry):
    with pytest.raises(InputError):
        decode_manifest(json.dumps([entry]).encode())
