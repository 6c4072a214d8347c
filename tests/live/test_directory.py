"""The directory of sites, with real pools on three levels."""

import contextlib
import json
import signal

import pytest

import qyard
from qyard.classad import parse_ads
from tests.live import callers
from tests.live.rig import Lab, faked_clock, kill_and_wait, until

QUICK = "[directory]\nsilent_after = 3\npublish = ['ads/*']\n"


def listed(lab, *words):
    return json.loads(lab.qs("sites", "--json", *words).out)


def entries(lab):
    """Without starting a process, since it is asked again and again."""
    with qyard.connect(lab.pool) as pool:
        return {(ad["Site"], ad["Kind"], ad["Name"]): ad for ad in pool.sites(kind=None)}


def publish(lab, name, text):
    (lab.pool / "ads").mkdir(exist_ok=True)
    (scratch := lab.root / "ads.new").write_bytes(
        text if isinstance(text, bytes) else text.encode()
    )
    scratch.rename(lab.pool / "ads" / name)


def disks(count, free=1):
    return "".join(f'Kind = "disk"\nName = "d{n}"\nFree = {free}\n\n' for n in range(count))


def link(site, name, above, more=""):
    site.upstream = f'[upstream]\ntoken = "{above.token("--site", name)}"\nmax_cpus = 9\n'
    site.reload(site.upstream + QUICK + more)


def restart(lab, how, **options):
    lab.qm.send_signal(how)
    lab.qm.wait()
    lab.serve(**options)


@pytest.fixture
def pools(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda name, **options: stack.enter_context(
            contextlib.closing(Lab(tmp_path / name, **options))
        )


def test_a_pool_alone_lists_itself_and_its_nodes(user):
    (site,) = listed(user)
    assert (site["Kind"], site["Depth"], site["Silent"]) == ("site", 0, False)
    assert site["Site"] == site["Name"]
    until(lambda: listed(user)[0]["FreeCpus"] == 2)
    user.submit("--hold", "--array", "1-3", "--", "true")
    assert listed(user, "--columns", "nodes,CPUS,HeldJobs,Nope") == [
        {"nodes": 1, "CPUS": 2, "HeldJobs": 3, "Nope": None}
    ]
    assert user.qs("sites").out.splitlines()[1].split()[:3] == [site["Site"], "1", "2/2"]
    (node,) = listed(user, "--nodes")
    assert node.keys() >= user.nodes()[node["Name"]].keys()
    assert node["Name"] in user.qs("sites", "--nodes").out
    assert [ad["Kind"] for ad in listed(user, "--all")] == ["site", "node"]
    assert len(listed(user, "--where", 'Kind == "node" && Age < 1000')) == 1
    assert "no sites match" in user.qs("sites", "--where", "Cpus > 2").err
    assert "not a ClassAd" in user.qs("sites", "--where", "Cpus >", status=2).err


def test_a_misspelt_name_gets_a_suggestion(user):
    for form in ("--json", "--long"):
        told = user.qs("sites", "--columns", "freecpus,RunningJob,Age,Nope", form).err
        (warning,) = told.splitlines()
        assert warning.endswith("RunningJob; did you mean RunningJobs?")
    assert "FreeCpu; did you mean FreeCpus?" in user.qs("sites", "--where", "FreeCpu > 0").err
    assert "kind sites; did you mean site?" in user.qs("sites", "--kind", "sites").err
    assert "warning" not in user.qs("sites", "--where", "cpus < 0 && time() > 0").err


def test_changes_rise_through_three_levels_and_tell_nothing_of_jobs(pools, gate):
    top, east, annex = pools("top"), pools("east"), pools("annex")
    top.reload(QUICK + "name = 'grid'\n")
    link(east, "east", top)
    link(annex, "annex", east, "name = 'east'\nattrs = { Country = '\"CH\"', VOs = ['cms'] }\n")
    annex.join("n1")
    publish(annex, "a", 'Kind = "Storage"\nName = "tape"\nSite = "grid"\nAge = 0\nFreeTB = 7\n')
    site, node = ("east/annex", "site", "east"), ("east/annex", "node", "n1")
    tape = ("east/annex", "storage", "tape")
    expected = {("grid", "site", "grid"), ("east", "site", "east"), site, node, tape}
    until(lambda: entries(top).keys() == expected)
    assert [(ad["Site"], ad["Depth"]) for ad in listed(top)] == [
        ("grid", 0),
        ("east", 1),
        ("east/annex", 2),
    ]
    assert [ad["Site"] for ad in listed(east, "--where", 'member("cms", VOs)')] == ["annex"]
    terms = [entries(top)[site][name] for name in ("Country", "GuestPolicy", "MaxGuestCpus")]
    assert terms == ["CH", True, 9]

    job = annex.sh(gate.wait, "--array", "1-5", "--name", "s3cr3t")
    until(lambda: [entries(top)[site][n] for n in ("RunningJobs", "WaitingJobs")] == [2, 3])
    until(lambda: entries(top)[node]["FreeCpus"] == 0)
    assert entries(top)["east", "site", "east"]["Cpus"] == 0
    everything = top.qs("sites", "--all", "--long").out
    assert "s3cr3t" not in everything and "flock" not in everything
    gate.open()
    annex.qs("wait", job)
    until(lambda: entries(top)[node]["State"] == "idle")

    publish(annex, "a", 'Kind = "storage"\nName = "tape"\nFreeTB = 6 +\n')
    until(lambda: "kept the old ads" in annex.log("qm"))
    assert entries(annex)["east", "storage", "tape"]["FreeTB"] == 7
    publish(annex, "a", 'Kind = "storage"\r\nName = "tape"\r\nFreeTB = 6'.encode("utf-16"))
    until(lambda: entries(top)[tape]["FreeTB"] == 6)
    (annex.pool / "ads" / "a").unlink()
    annex.qds["n1"].terminate()
    until(lambda: entries(top).keys() == expected - {tape, node})

    kill_and_wait(annex.qm.pid)
    restart(east, signal.SIGTERM)  # Or annex would have to fall silent first.
    assert ("annex", "site", "east") in entries(east)
    east.run("qm", "forget", east.pool, "annex")
    until(lambda: site not in entries(top))


def test_no_restart_makes_a_site_look_empty(pools):
    top, east, annex = pools("top"), pools("east"), pools("annex")
    link(east, "east", top)
    link(annex, "annex", east)
    annex.join("n1")
    publish(annex, "disks", disks(3_000))
    node, site = ("east/annex", "node", "n1"), ("east/annex", "site", "annex")
    until(lambda: len(entries(top)) == 3_004 and entries(top)[site]["Cpus"] == 2)

    def shows_all_until(free):
        found = entries(top)
        assert len(found) == 3_004 and node in found and found[site]["Cpus"] == 2
        return found["east/annex", "disk", "d2999"]["Free"] == free

    annex.qds["n1"].send_signal(signal.SIGSTOP)  # So that it cannot be back at once.
    stops = [(annex, signal.SIGTERM), (east, signal.SIGKILL), (top, signal.SIGTERM)]
    for free, (lab, how) in enumerate(stops, 2):
        lab.qm.send_signal(how)
        lab.qm.wait()
        publish(annex, "disks", disks(3_000, free))
        lab.serve()
        until(lambda free=free: shows_all_until(free))
        annex.qds["n1"].send_signal(signal.SIGCONT)

    kill_and_wait(east.qm.pid)
    top.reload(QUICK)
    age = until(lambda: (ad := entries(top)[site])["Silent"] and ad["Age"])
    restart(top, signal.SIGTERM)
    found = entries(top)
    assert len(found) == 3_004 and found[site]["Age"] >= age - 0.2
    top.reload("[directory]\nkeep_silent = 3\n")
    until(lambda: len(entries(top)) == 1)

    top.reload()
    top.qm.terminate()
    top.qm.wait()
    (top.pool / "sites.cache" / "junk").write_bytes(b"\x91\xc4\x03abc")
    top.serve()
    east.serve()
    until(lambda: len(entries(top)) == 3_004)


def test_a_cut_link_ages_its_entries_and_heals_with_the_changes_alone(network, pools):
    here, there = network.host(), network.host()
    top = pools("top", listen=f"{here.address}:0", prefix=here.prefix)
    top.reload(QUICK)
    east, west = pools("east", prefix=there.prefix), pools("west", prefix=here.prefix)
    link(east, "east", top)
    link(west, "west", top)
    restart(east, signal.SIGTERM, env=faked_clock(FAKETIME="-400d"))
    publish(east, "disks", "".join(f'Id = "{hash(str(n))}"\n\n' for n in range(5_000)))
    publish(east, "gone", 'Name = "gone"')
    site, gone = ("east", "site", "east"), ("east", "other", "gone")
    until(lambda: len(found := entries(top)) == 5_004 and not found[site]["Silent"])
    whole = there.sent()

    here.drop(f"ip saddr {there.address}")
    (east.pool / "ads" / "gone").unlink()
    publish(east, "new", 'Name = "new"')
    until(lambda: entries(top)[site]["Silent"])
    publish(west, "new", 'Name = "new"')
    found = until(lambda: ("west", "other", "new") in (found := entries(top)) and found)
    assert found[gone]["Age"] < 1_000
    until(lambda: ", silent" in top.qs("sites", "--all", "--where", 'Name == "gone"').out)

    before = there.sent()
    here.drop()
    until(lambda: ("east", "other", "new") in (found := entries(top)) and gone not in found)
    assert there.sent() - before < whole / 3
    until(lambda: not entries(top)[site]["Silent"])


def test_limits_pages_and_text_from_a_site(pools):
    top, east = pools("top"), pools("east")
    top.reload("[directory]\nmax_entries = 100\n")
    nasty = "a\x1b[2J\x9b1m\x7f\nb"
    publish(
        east, "nasty", json.dumps({"Name": nasty, "Kind": "x", "N\x1bm": [nasty], "L": [nasty]})
    )
    padding = "x" * 10_000
    publish(east, "wide", "".join(f'Name = "{n:03}"\nPad = "{padding}"\n\n' for n in range(300)))
    east.reload(QUICK)
    until(lambda: len(entries(east)) == 302)  # Or the top could first get a copy that fits.
    link(east, "east", top)
    until(lambda: all("max_entries" in lab.log("qm") for lab in (top, east)))
    assert len(entries(top)) == 1
    top.reload()
    until(lambda: len(entries(top)) == 303)
    assert [ad["Name"] for ad in listed(top, "--kind", "other")] == [f"{n:03}" for n in range(300)]
    status, page = callers.holding(top, top.token("--user", "ada"))("sites")
    assert status == 200 and 1 < page.count(b"\n") < 303

    for form in (
        [],
        ["--json"],
        ["--long"],
        ["--csv", "--columns", "Name,L"],
        ["--columns", "Name,L"],
    ):
        text = top.qs("sites", "--kind", "x", *form).out
        assert "[2J" in text and not set(text) & set("\x1b\x9b\x7f"), form
    (ad,) = parse_ads(top.qs("sites", "--kind", "x", "--long").out)
    assert ad["Name"] == nasty == listed(top, "--kind", "x")[0]["Name"]

    doubling = "".join(f"A{n} = A{n + 1} + A{n + 1} + random(1)\n" for n in range(40))
    publish(east, "costly", f'Kind = "costly"\nCpus = A0\n{doubling}A40 = 1\n')
    until(lambda: len(entries(top)) == 304)
    answer = top.qs("sites", "--all", "--json", "--where", "Cpus >= 0")
    assert len(json.loads(answer.out)) == 2 and 'the rest of "east"' in answer.err
