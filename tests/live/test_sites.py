"""Pools that are sites of other pools."""

import contextlib

from tests.live.rig import Lab, until


def test_a_site_joins_under_the_name_in_its_token(lab, tmp_path):
    with contextlib.closing(Lab(tmp_path / "east")) as east:
        east.reload(f'[upstream]\ntoken = "{lab.token("--site", "east")}"\n')
        until(lambda: "east" in lab.nodes())
