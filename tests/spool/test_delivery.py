import hashlib
import os
import stat
from types import SimpleNamespace

import pytest

from qyard.client.files.delivery import Delivery


def test_a_read_only_output_can_be_taken_up_after_a_kill(tmp_path, monkeypatch):
    def killed(_):
        raise KeyboardInterrupt

    def modes():
        return [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()]

    pool = SimpleNamespace(fetch=lambda *_: SimpleNamespace(body=b"x"))
    file = {"place": 0, "base": str(tmp_path), "rest": "out", "size": 1, "mode": 0o444}
    file["digest"] = hashlib.sha256(b"x").hexdigest()
    parcel = {"cluster": 1, "proc": 0, "serial": 1, "problem": "", "files": [file]}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "fsync", killed)
        Delivery(pool, parcel).run()
    assert modes() == [0o644]
    Delivery(pool, parcel).run()
    assert (modes(), (tmp_path / "out").read_text()) == ([0o444], "x")
