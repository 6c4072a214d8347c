import pytest

from qyard.model.changes import Changes
from qyard.model.edits import with_attributes


@pytest.mark.parametrize(
    ("name", "text", "changes"),
    [
        ("request_memory", "2G", Changes({"memory": 2048})),
        ("request_cpus", "2", Changes({"cpus": 2})),
        ("request_matlab", "1", Changes({"matlab": 1})),
        ("RequestMatlab", "1 + 1", Changes({"matlab": 2})),
        ("RequestOrca", "1", Changes({"orca": 1})),
        ("RequestMemory", "1.5 * 1024", Changes({"memory": 1536})),
        ("RequestedBy", "5", Changes(attrs={"RequestedBy": "5"})),
        ("RequestNote", '"soon"', Changes(attrs={"RequestNote": '"soon"'})),
        ("+Project", "1", Changes(attrs={"Project": "1"})),
        ("MY.Project", "1", Changes(attrs={"Project": "1"})),
        ("AllowedExecuteDuration", "2H", Changes(time_limit_s=7200)),
    ],
)
def test_an_edit_is_read_as_it_was_meant(name, text, changes):
    assert with_attributes(None, {name: text}) == changes
