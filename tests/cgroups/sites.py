"""Short ways to read a configuration."""

import json

import pytest

from qyard.cgroups.patterns import Machine
from qyard.cgroups.reading import read_config
from qyard.cgroups.resolving import resolve
from qyard.model.errors import InputError


def resolved(document, host="n1", vntype=None):
    text = document if isinstance(document, str) else json.dumps(document, indent=1)
    return resolve(read_config(text, "site.json"), Machine(host, vntype))


def section(name, **keys):
    return {"cgroup": {name: {"enabled": True, **keys}}}


def refusal(document):
    with pytest.raises(InputError) as caught:
        resolved(document)
    return str(caught.value)
