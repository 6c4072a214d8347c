"""Entries of the three schemas as ads, and ads as GLUE 2."""

import base64
import random
import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qyard.classad import Ad, from_json, to_json
from qyard.grid.glue import vocabulary
from qyard.grid.glue.writing import Writer
from tests.data import shared_data
from tests.grid.entries import ALL_THREE, GLUE1, GLUE2, NORDUGRID, NOW_S, ads_of
from tests.live.rig import BIN
from tests.live.slapd import NORDUGRID as NORDUGRID_SCHEMA
from tests.live.slapd import SCHEMAS, need_slapd

FIGURES = {"Cpus": 64, "FreeCpus": 24, "RunningJobs": 40, "WaitingJobs": 5, "MaxWallTime": 7_200}
FIGURES |= {"MaxNodeCpus": 16, "MaxNodeMemory": 32_768, "Arch": "X86_64"}
FIGURES |= {"Software": ["APPS/GAMESS-2010"]}
# For each real file: its good entries, the lines that are warned of, and one ad that it must give.
REAL = {
    "bdii-default": (7, [], 'Name == "shadow" && o[0] == "o=shadow"'),
    "bdii-service": (1, [], 'Site == "my-site-name" && GlueSchemaVersionMinor == 3'),
    "bdii-service-encoding": (8, [], 'Name == "service_,comma"'),
    "bdii-service-glue2": (
        1,
        [],
        'Site == "mysite.com" && member("Dummy", GLUE2ServiceCapability)',
    ),
    "bdii-service-long-dn": (1, [], 'Name == "Test Service Three"'),
    "bdii-service-spaces-1": (1, [], 'GlueServiceVersion == "3.0.0"'),
    "generated-arc6-glue13": (
        5,
        [141, 143, 151],
        'Kind == "queue" && Site == "TEST-SITE" && MaxWallTime is undefined && !Accepting',
    ),
    "generated-arc6-glue2": (
        35,
        [],
        'Kind == "queue" && Name == "fork" && Site == "TEST-SITE" && MaxWallTime == 86400'
        " && Cpus == 2 && MaxNodeMemory is undefined",
    ),
    "generated-arc6-nordugrid": (4, [], 'Kind == "queue" && MaxWallTime == 86400 && FreeCpus == 1'),
    "ginfo-glue2-endpoint": (4, [], 'Kind == "endpoint" && Name == "service_2_endpoint_2"'),
    "ginfo-glue2-policy": (4, [], 'Name == "Policy_2" && member("VO:cms", GLUE2PolicyRule)'),
    "ginfo-glue2-service": (4, [], 'Site == "domain_2" && Name == "service_3"'),
    "nordugrid-uio-2007": (9, [], 'Name == "bigmem" && nordugrid_queue_homogeneity && Silent'),
    "service-glue1.test": (6, [], "GlueServiceStartTime == 1373276609"),
    "service-glue2.test": (6, [19], 'Kind == "service" && Silent && Age > 17 * 365 * 86400'),
    "service-glue2.multi.test": (11, [24], 'Kind == "service" && Site == "myTestSite"'),
}


def part(ad, names):
    return {name: ad.get(name) for name in names}


def one(body, warn=None):
    (ad,) = ads_of(f"dn: cn=x\n{body}\n", warn=warn)
    return ad


@pytest.mark.parametrize("name", REAL)
def test_each_real_file(name):
    count, lines, where = REAL[name]
    data, warnings = shared_data(f"grid/ldif/{name}.ldif").read_bytes(), []
    ads = ads_of(data, warn=warnings.append)
    assert (len(ads), [int(warning.split(":")[1]) for warning in warnings]) == (count, lines)
    assert len(ads_of(data, where, warnings.append)) == 1
    assert all(re.fullmatch(r"[A-Za-z]\w*", name) for ad in ads for name in ad)


def test_no_real_file_is_passed_over():
    assert {path.stem for path in shared_data("grid/ldif").glob("*.ldif")} == set(REAL)


@pytest.mark.parametrize("text", [GLUE2, GLUE1, NORDUGRID], ids=["2", "1.3", "nordugrid"])
@pytest.mark.parametrize("kind", ["site", "queue"])
def test_one_site_has_the_same_figures_in_each_schema(text, kind):
    assert part(ads_of(text, f'Kind == "{kind}"')[0], FIGURES) == FIGURES


@pytest.mark.parametrize(
    ("where", "sites"),
    [
        ('Name == "007" && Accepting && FreeCpus > 20 && MaxWallTime >= 7200', "two one north"),
        ('MaxNodeCpus >= 16 && member("APPS/GAMESS-2010", Software)', "two one north"),
        ("FreeDisk >= 200 * 1024 * 1024", "two north"),
        ("MaxNodeCpus > 16", ""),
        ("Age == 60", "two north"),
        ("Silent", "north"),
        ("WaitingJobs is undefined", "one"),
        ('MY["Free" "Cpus"] == 24 && nordugrid_queue_maxwalltime == 120', "north"),
    ],
)
def test_one_query_works_on_all_three(where, sites):
    found = ads_of(ALL_THREE, f'Kind == "queue" && {where}')
    assert {ad["Site"] for ad in found} == set(sites.split())


@pytest.mark.parametrize("seed", range(5))
def test_the_order_of_the_entries_does_not_matter(seed):
    random.Random(seed).shuffle(records := ALL_THREE.split("\n\n"))
    shuffled = ads_of("\n\n".join(records))
    assert {ad["DN"]: ad for ad in shuffled} == {ad["DN"]: ad for ad in ads_of(ALL_THREE)}


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("GLUE2ServiceID: 007", "GLUE2ServiceID", "007"),
        ("GlueCEInfoLRMSVersion: 1.10", "GlueCEInfoLRMSVersion", "1.10"),
        ("GLUE2EntityName: TRUE", "GLUE2EntityName", "TRUE"),
        ("GLUECESTATEFREECPUS: 007", "GLUECESTATEFREECPUS", 7),
        ("GLUE2LocationLatitude: -46.5", "GLUE2LocationLatitude", -46.5),
        ("GLUE2ComputingManagerHomogeneous: false", "GLUE2ComputingManagerHomogeneous", False),
        ("GLUE2ComputingManagerHomogeneous: undefined", "GLUE2ComputingManagerHomogeneous", None),
        ("Mds-validto: 19700101010001.5+0100", "Mds_validto", 1),
        ("GLUE2EndpointStartTime: 1970-01-01T00:01:00", "GLUE2EndpointStartTime", 60),
        ("GlueServiceOwner: a", "GlueServiceOwner", ["a"]),
        ("GlueServiceOwner: a\nglueserviceowner: b", "GlueServiceOwner", ["a", "b"]),
        ("name: a", "Ldap_name", ["a"]),
        ("2.5.4.3;lang-de: a", "Ldap_2_5_4_3_lang_de", ["a"]),
    ],
)
def test_a_value_has_the_type_that_its_schema_means(line, name, value):
    found = one(line).get(name)
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize("text", ["many", "1_0", "1.5", "9" * 5_000, "\u0663", ""], ids=range(6))
def test_a_value_of_the_wrong_type_is_undefined_and_kept(text):
    warnings = []
    ad = one(f"GlueCEStateFreeCPUs: {text}", warnings.append)
    assert "GlueCEStateFreeCPUs" not in ad and ad["GlueCEStateFreeCPUs_AsWritten"] == [text]
    assert len(warnings) == 1 and warnings[0].startswith("f:1: GlueCEStateFreeCPUs is")


def test_text_never_becomes_an_expression():
    ad = from_json(one("GLUE2EntityName: /Expr(1 + 1)/\nGlueServiceOwner: /Expr(()/"))
    assert (ad["Name"], ad["GlueServiceOwner"]) == ("/Expr(1 + 1)/", ["/Expr(()/"])


def test_the_vocabulary_agrees_with_the_official_schemas():
    need_slapd()
    files = [*SCHEMAS.glob("G[Ll][Uu][Ee]*.schema"), NORDUGRID_SCHEMA]
    text = re.sub(r"(?m)^#.*|DESC\s+'[^']*'", "", "".join(path.read_text() for path in files))
    blocks = re.findall(r"(?ims)^attributetype.*?(?=^attributetype|^objectclass|\Z)", text)
    declared = {re.search(r"NAME[\s(]+'(.*?)'", block)[1].lower(): block for block in blocks}

    def having(mark):
        return {name for name, block in declared.items() if re.search(mark, block)}

    assert declared.keys() - having("SINGLE-VALUE") == vocabulary.LISTS
    assert having(r"121\.1\.27\b") - vocabulary.INTEGERS == {"gluecepolicypreemption"}
    assert (
        having(r"121\.1\.7\b") <= vocabulary.BOOLEANS
        and having(r"121\.1\.24\b") <= vocabulary.TIMES
    )
    typed = vocabulary.INTEGERS | vocabulary.REALS | vocabulary.BOOLEANS | vocabulary.TIMES
    assert typed <= having("SINGLE-VALUE")


NAMES = st.text(max_size=90) | st.sampled_from(["a", "A", " a", "/Expr(1)/", "urn:ad:x", "\udcff"])
AMOUNTS = st.integers(-1, 99) | st.sampled_from([444_444, 999_999_999, 0.5, "many"])
LOAD = ("Cpus", "FreeCpus", "RunningJobs", "WaitingJobs", "Memory")


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    NAMES.filter(bool),
    st.lists(st.tuples(st.sampled_from(["node", "storage", "queue"]), NAMES), max_size=3),
    st.fixed_dictionaries(dict.fromkeys(LOAD, AMOUNTS) | {"Note": NAMES, "Cluster": NAMES}),
)
def test_a_pools_ads_read_back_as_they_were(site, others, figures):
    stamps = {"Site": site, "Age": 30, "Silent": False, **figures}
    ads = [to_json(Ad({"Kind": k, "Name": n, **stamps})) for k, n in [("site", site), *others]]
    text = "".join(map(Writer(NOW_S, is_of_pool=True).ldif, ads))
    assert text.isascii()
    back = ads_of(text, "Note isnt undefined")
    assert [part(ad, ads[0]) for ad in back] == ads


@pytest.fixture
def sites(tmp_path):
    def run(*words, stdin=ALL_THREE):
        command = [BIN / "qs", "sites", "--from", "-", *words]
        env = {"QYARD_HOME": str(tmp_path / "home")}
        return subprocess.run(
            command, input=stdin, env=env, text=True, capture_output=True, check=False
        )

    return run


def test_the_command_needs_no_pool_and_names_what_is_wrong(sites, tmp_path):
    rows = [line.split() for line in sites("--kind", "site").stdout.splitlines()[1:]]
    assert [row[0] for row in rows] == ["two", "one", "north"]
    assert {tuple(row[3:7]) for row in rows} == {("24/64", "40", "5", "2:00:00")}
    assert "nordugrid_queue_running" in sites("--where", "nordugrid-queue-running > 0").stderr
    assert "member(" in sites("--where", 'objectClass == "GlueCE"').stderr
    assert sites("--ldif", "--json").returncode == 2
    assert not (tmp_path / "home").exists()


def test_names_that_no_entry_has_are_pointed_out(sites):
    columns = "Name,GlueCEStateStatus,nordugrid-queue-running"
    told = sites("--kind", "qeue,site", "--columns", columns, "--where", "!(FreeCpu < Age)").stderr
    assert [line.partition("no entry has the ")[2] for line in told.splitlines()[:-1]] == [
        "attribute FreeCpu; did you mean FreeCpus?",
        "attribute nordugrid-queue-running; did you mean nordugrid_queue_running?",
        "kind qeue; did you mean queue?",
    ]


@pytest.mark.parametrize("form", ["--columns=Name", "--json", "--long", "--csv", "--ldif"])
def test_a_sources_text_cannot_act_on_a_terminal(sites, form):
    name = base64.b64encode("=a\x1b[2J\x9b1m\x7f".encode()).decode()
    entry = f"dn: GLUE2DomainID=a\nobjectClass: GLUE2AdminDomain\nGLUE2EntityName:: {name}\n"
    text = sites(form, stdin=entry).stdout
    assert {"--ldif": name, "--csv": ",'=a"}.get(form, "[2J") in text
    assert not set(text) & set("\x1b\x9b\x7f")


def test_other_info_cannot_spoil_what_an_entry_is():
    claims = ('kind="x"', "Name=1", "Age=-5", "Silent=3", "=1", "DN=3")
    text = "dn: cn=a\n" + "".join(f"GLUE2EntityOtherInfo: qyard.{claim}\n" for claim in claims)
    (ad,) = ads_of(text)
    assert [ad[name] for name in ("Kind", "Name", "Silent")] == ["other", "a", False]
    assert not ad.keys() & {"kind", "Age", ""}
    assert ads_of(text, "Name + 1", warn=(warnings := []).append) == [] and "cn=a" in warnings[0]
