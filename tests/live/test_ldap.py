"""`qs sites --from` and `--ldif`, against a real slapd, ldapadd and ldapsearch."""

import contextlib
import json
import select
import socket
import subprocess
import sys
import threading

import pytest

from qyard.grid.glue import querying
from qyard.grid.glue.writing import ROOT_ENTRY
from qyard.model.ldap_entries import IncompleteError
from tests.data import shared_data
from tests.grid.entries import ALL_THREE
from tests.live.rig import until
from tests.live.slapd import Slapd, need_slapd

GRID = "dn: o=grid\nobjectClass: organization\no: grid\n\n"
GRID += "dn: Mds-Vo-name=local,o=grid\nobjectClass: Mds\nMds-Vo-name: local\n\n"
MANY = 1_100
ODD_NAMES = ["a,b+c=d", "Zürich", "Zu\u0308rich", "two\nlines", " lead", "trail ", "a  b", "a b"]
ODD_NAMES += [
    "case",
    "CASE",
    '#\\"<;>',
    ":colon",
    "",
    " ",
    "長" * 100,
    "x" * 200 + "1",
    "x" * 200 + "2",
]
FIGURES = ("Cpus", "FreeCpus", "RunningJobs", "WaitingJobs", "MaxWallTime", "MaxNodeCpus")
FIGURES += ("MaxNodeMemory", "FreeDisk", "Arch", "Software", "Accepting", "Silent")


def groups(count):
    entry = "dn: GLUE2GroupID={0},o=glue\nobjectClass: GLUE2Group\nGLUE2GroupID: {0}\n\n"
    return ROOT_ENTRY + "".join(map(entry.format, range(count)))


def ads(user, source, *words, **options):
    return json.loads(user.qs("sites", "--from", source, "--json", *words, **options).out)


def timeless(found, *names):
    """Ages move on while the test runs."""
    kept = (
        {k: v for k, v in ad.items() if k in names or not (names or k == "Age")} for ad in found
    )
    return sorted(json.dumps(ad, sort_keys=True) for ad in kept)


@pytest.fixture
def limited(tmp_path):
    """Gives a server with these limits, and with more entries than two pages hold."""
    need_slapd()
    with contextlib.ExitStack() as stack:

        def start(limits):
            server = stack.enter_context(contextlib.closing(Slapd(tmp_path / "d", limits)))
            (tmp_path / "many.ldif").write_text(groups(MANY))
            server.load(tmp_path / "many.ldif")
            return server.start()

        yield start


def test_a_server_gives_the_same_ads_as_its_files_and_as_ldapsearch(slapd, newcomer):
    glue2, nordugrid = (
        shared_data(f"grid/ldif/generated-arc6-{n}.ldif") for n in ("glue2", "nordugrid")
    )
    slapd.add(glue := ROOT_ENTRY + glue2.read_text() + "\n")
    slapd.add(grid := GRID + nordugrid.read_text(), "o=grid")
    served = ads(newcomer, slapd.url)
    dumped = slapd.search("o=glue", "-E", "pr=10/noprompt") + slapd.search("o=grid", "-LLL")
    assert timeless(served) == timeless(ads(newcomer, "-", stdin=dumped))
    common = ("Kind", "Site", "Name", *FIGURES)
    written = ads(newcomer, "-", stdin=(glue + grid).encode())
    assert timeless(served, *common) == timeless(written, *common) and len(served) == 42


def test_the_url_gives_the_base_the_attributes_the_scope_and_the_filter(slapd, newcomer):
    slapd.add(groups(12))
    assert len(ads(newcomer, slapd.url)) == 13  # Its other naming context is empty.
    assert [ad["Name"] for ad in ads(newcomer, f"{slapd.url}/o=glue??base")] == ["glue"]
    found = ads(newcomer, f"{slapd.url}/o=glue?cn?one?(%7C(GLUE2GroupID=1*)(GLUE2GroupID=%5C32))")
    assert sorted(ad["Name"] for ad in found) == ["1", "10", "11", "2"]
    assert "GLUE2GroupID" not in found[0]
    assert (
        "has no entry 'o=none'"
        in newcomer.qs("sites", "--from", f"{slapd.url}/o=none", status=1).err
    )
    for tail, cause in (("???((a=b)", "not an LDAP filter"), ("??deep", "scopes")):
        assert cause in newcomer.qs("sites", "--from", f"{slapd.url}/{tail}", status=2).err


@pytest.mark.parametrize("pages", ["", "size.pr=100"])
def test_pages_get_past_the_limit_on_one_answer(limited, newcomer, pages):
    server = limited(f"sizelimit size.soft=600 size.hard=600 size.prtotal=unlimited {pages}")
    assert len({ad["DN"] for ad in ads(newcomer, server.url)}) == MANY + 1


def test_a_size_limit_is_reported_after_what_came(limited, newcomer):
    done = newcomer.qs("sites", "--from", limited("sizelimit 700").url, "--json", status=1)
    assert len(json.loads(done.out)) == 700
    assert "700 entries are not all" in done.err and "size limit" in done.err


def test_a_server_that_dies_between_pages_is_reported(limited):
    server = limited("sizelimit unlimited")
    next(entries := querying.read_server(server.url, pytest.fail))
    server.close()
    with pytest.raises(IncompleteError, match="500 entries are not all"):
        list(entries)


def test_an_answer_beyond_the_limit_is_not_held_in_memory(limited, monkeypatch):
    monkeypatch.setattr(querying, "MAX_PAGE_BYTES", 10_000)
    with pytest.raises(querying.UnreachableError, match="larger than the limit"):
        list(querying.read_server(limited("sizelimit unlimited").url, pytest.fail))


def test_a_referral_is_named_and_not_followed(slapd, newcomer):
    with socket.create_server(("127.0.0.1", 0)) as other:
        there = f"ldap://127.0.0.1:{other.getsockname()[1]}/o=there"
        referral = "dn: ou=far,o=glue\nobjectClass: referral\nobjectClass: extensibleObject\n"
        slapd.add(f"{groups(2)}{referral}ou: far\nref: {there}\n", "o=glue", "-M")
        done = newcomer.qs("sites", "--from", slapd.url, "--json")
        assert len(json.loads(done.out)) == 3 and f"referral to {there}" in done.err
        beneath = newcomer.qs("sites", "--from", f"{slapd.url}/ou=far,o=glue", status=1)
        assert "referrals are not followed" in beneath.err
        assert not select.select([other], [], [], 0)[0]


def test_what_is_no_ldap_server_is_named_as_such(newcomer):
    def refusal(*words):
        return newcomer.qs("sites", "--from", url, *words, status=1).err

    def answer_as_a_web_server():
        with listener.accept()[0] as peer:
            peer.recv(4_096)
            peer.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n" + b"x" * 200)

    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        url = f"ldap://127.0.0.1:{listener.getsockname()[1]}"
        assert "cannot connect: Connection refused" in refusal()
        listener.listen()
        threading.Thread(target=answer_as_a_web_server, daemon=True).start()
        assert "see that it is an LDAP server" in refusal()
        assert "silent for 0.5 s" in refusal("--timeout", "0.5s")


def test_sources_add_up_and_a_dead_or_stalled_one_loses_only_its_own(slapd, newcomer):
    slapd.add(groups(2))
    (newcomer.cwd / "more.ldif").write_text(GRID)
    assert len(ads(newcomer, slapd.url, "--from", "more.ldif")) == 5
    with socket.create_server(("127.0.0.1", 0)) as stalled, socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        urls = [f"ldaps://127.0.0.1:{one.getsockname()[1]}" for one in (stalled, dead)]
        words = [f"--from={source}" for source in (*urls, "more.ldif")]
        done = newcomer.qs("sites", *words, "--timeout", "0.5s", "--json", status=1)
    assert len(json.loads(done.out)) == 2
    assert all(f"{url}: cannot connect" in done.err for url in urls)


def test_without_the_library_the_message_says_what_to_install(newcomer):
    script = "import sys; sys.modules['ldap3'] = None; from qyard.cli.qs import main; main()"
    words = (sys.executable, "-c", script, "sites", "--from", "ldap://127.0.0.1:1")
    assert "pip install 'qyard[ldap]'" in newcomer.run(*words, status=1).err


def test_ldaps_checks_the_certificate(tmp_path, newcomer):
    need_slapd()
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    words = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    words += ["-addext", "subjectAltName=DNS:localhost", "-keyout", key, "-out", certificate]
    subprocess.run(words, check=True, capture_output=True)
    settings = f"TLSCertificateFile {certificate}\nTLSCertificateKeyFile {key}"
    with contextlib.closing(Slapd(tmp_path / "d", settings)) as server:
        url = server.start("ldaps").url.replace("127.0.0.1", "localhost")
        trusting = {"SSL_CERT_FILE": str(certificate)}
        assert ads(newcomer, url, env=trusting) == []
        assert "certificate" in newcomer.qs("sites", "--from", url, status=1).err
        assert (
            "cannot connect"
            in newcomer.qs("sites", "--from", server.url, env=trusting, status=1).err
        )


def test_a_pools_directory_goes_through_slapd_and_comes_back(slapd, lab, gate):
    published = [{"Kind": "storage", "Name": name, "Note": name} for name in [*ODD_NAMES, "case"]]
    published.append({"Kind": "licence", "Name": "x", "Seats": [1, 2.5], "If": "/Expr(a + 1)/"})
    (lab.pool / "odd.json").write_text(json.dumps(published))
    lab.reload('[directory]\nname = "Lab:1+x"\npublish = ["odd.json"]\n')
    for name in ("node", "NODE.2"):
        lab.join(name)
    job = lab.sh(gate.wait, "--array", "1-4", "--on", "node")
    until(lambda: lab.states(job).count("running") == 2)

    def listed():
        return json.loads(lab.qs("sites", "--all", "--json").out)

    until(lambda: len(listed()) == 3 + len(published) and listed()[0]["FreeCpus"] == 2)
    slapd.add(lab.qs("sites", "--ldif", "--root").out)
    text = slapd.search("o=glue", "(objectClass=GLUE2ComputingManager)").decode()
    assert "ManagerTotalSlots: 4\n" in text and "SlotsUsedByGridJobs: 2\n" in text
    assert b"numEntries: 1\n" in slapd.search("o=glue", "(GLUE2ComputingShareFreeSlots=2)")
    assert b"numEntries: 1\n" in slapd.search("o=glue", "(GLUE2EntityName=a,b+c=d)")
    names = ("Kind", "Site", "Name", "Cpus", "FreeCpus", "Memory", "Nodes", "Note", "Seats", "If")
    own = ("--where", "Depth == 0")
    assert timeless(ads(lab, slapd.url, *own), *names) == timeless(listed(), *names)
    assert timeless(ads(lab, "-", *own, stdin=slapd.search()), *names) == timeless(listed(), *names)


@pytest.mark.parametrize("source", ["made up", "real"])
def test_all_three_schemas_become_glue_2_with_the_same_figures(slapd, newcomer, source):
    data = ALL_THREE.encode()
    if source == "real":
        data = b"\n\n".join(path.read_bytes() for path in shared_data("grid/ldif").glob("*.ldif"))
    slapd.add(newcomer.qs("sites", "--from", "-", "--ldif", "--root", stdin=data).out)
    names, queues = ("Kind", "Site", "Name", *FIGURES), ("--kind", "queue")
    before = ads(newcomer, "-", *queues, stdin=data)
    before = [{"Accepting": True} | ad for ad in before]  # GLUE 2 must say one or the other.
    assert timeless(ads(newcomer, slapd.url, *queues), *names) == timeless(before, *names)
    sites = ("--where", 'Kind == "site" && Cpus > 0')
    after = timeless(ads(newcomer, slapd.url, *sites), *names)
    assert after == timeless(ads(newcomer, "-", *sites, stdin=data), *names) and len(after) == 3
