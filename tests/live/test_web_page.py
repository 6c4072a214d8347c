"""The page of qs web, in a real Chromium. Any error or outside request fails its test."""

import contextlib
import re

import pytest
from playwright.sync_api import expect

from tests.data import need
from tests.live.browser import chromium, find_chromium, start_web
from tests.live.rig import PATIENCE, Lab, kill_and_wait
from tests.live.sites import link

TIMEOUT_MS = 60_000 * PATIENCE
MARKUP = "<img src=x onerror=alert(1)><b>&amp;" + "w" * 120
NEVER_STARTS = """
submit = ["sh", "-c", 'echo "77 $0 WAITS" >row; echo 77', "{mark}", "{script_file}"]
status = ["find", ".", "-name", "row", "-exec", "cat", "{}", "+"]
row = '(?P<id>\\S+) (?P<mark>\\S+) (?P<state>\\S+)'
cancel = ["sh", "-c", "rm row", "-", "{ids}"]
"""


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    need(find_chromium(), "Chromium")
    with contextlib.closing(Lab(tmp_path_factory.mktemp("web"))) as lab:
        lab.join("node", "--memory", "4G", cpus=4)
        lab.web = start_web(lab)
        yield lab


@pytest.fixture(scope="module")
def profile(pool):
    """A browser that has been let in."""
    expect.set_options(timeout=TIMEOUT_MS)
    with chromium() as browser:
        context = browser.new_context(base_url=pool.web.origin)
        context.set_default_timeout(TIMEOUT_MS)
        with context.new_page() as page:
            page.goto(pool.web.link())
            expect(page.locator("h1")).to_have_text("Overview")
            assert "token" not in page.url
        yield context


@pytest.fixture
def page(pool, profile):
    mishaps = []
    with profile.new_page() as page:
        page.on("pageerror", mishaps.append)
        page.on("dialog", lambda dialog: (mishaps.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda m: "Failed to load" in m.text or mishaps.append(m.text))
        page.on("request", lambda r: r.url.startswith(pool.web.origin) or mishaps.append(r.url))
        yield page
    pool.qs("cancel", "--where", "true")
    assert mishaps == []


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def figure(page, label):
    return page.get_by_role("group", name=label, exact=True).locator("b")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(scope, name):
    scope.get_by_role("link", name=name, exact=True).click()


def write_dag(pool, name, lines):
    (pool.cwd / "ok.sub").write_text("executable = /bin/true\nqueue\n")
    (pool.cwd / "mend.sub").write_text("executable = /bin/cat\narguments = mended\nqueue\n")
    (pool.cwd / name).write_text("\n".join([*lines, ""]))
    return name


def test_the_overview_follows_the_pool(pool, page, gate):
    page.goto("/")
    expect(card(page, "Submissions")).to_contain_text("Nothing here yet")
    pool.sh(f"{gate.wait}; test {{}} != 3", "--array", "1-6", "--name", "sweep")
    row = card(page, "Submissions").get_by_role("row").filter(has_text="sweep")
    expect(row).to_contain_text("4 running, 2 idle")
    expect(figure(page, "CPUs in use")).to_have_text("4 of 4")
    expect(figure(page, "Waiting")).to_have_text("2")
    widths = [part.bounding_box()["width"] for part in row.locator(".bar i").all()]
    assert widths[0] / widths[1] == pytest.approx(2, rel=0.05)
    page.get_by_label("Go to a job").fill("half typed")
    gate.open()
    expect(row).to_contain_text("5 done, 1 failed")
    expect(figure(page, "Succeeded")).to_have_text("5")
    expect(figure(page, "Failed")).to_have_text("1")
    expect(page.locator(".plot polygon")).to_have_count(3)
    expect(page.get_by_label("Go to a job")).to_have_value("half typed")
    card(page, "CPUs").locator(".plot").hover()
    expect(card(page, "CPUs").locator(".cursor")).to_contain_text("in use")


def test_an_array_has_histograms_and_pages_and_is_retried_with_more(pool, page):
    needs = ("--memory", "100M", "--time", "10m")
    array = pool.sh("test {} != 28 || test -e again", "--array", "1-30", *needs)
    page.goto("/")
    page.get_by_label("Go to a job").fill("last")
    page.keyboard.press("Enter")
    expect(card(page, "Run time")).to_contain_text(re.compile("30 ended jobs.*limit 10 min"))
    assert page.url.endswith(f"id={array}")
    expect(card(page, "Peak memory")).to_contain_text("request 100 MiB")
    bins = card(page, "Run time").locator(".columns i").evaluate_all("all => all.map(i => i.title)")
    assert sum(int(title.split()[0]) for title in bins) == 30
    rows = card(page, "Jobs").locator("tbody tr")
    expect(rows).to_have_count(25)
    follow(page, "Next page")
    expect(rows).to_have_count(5)
    follow(page, "1 failed")
    expect(rows).to_have_text([re.compile(f"{array}.27.*exited with status 1")])

    (pool.cwd / "again").touch()
    press(page, "Retry")
    page.get_by_label("New memory request").fill("lots")
    press(page, "Retry it")
    expect(page.locator("dialog .problem")).to_contain_text("lots")
    page.get_by_label("New memory request").fill("200M")
    press(page, "Retry it")
    expect(page.get_by_role("status")).to_have_text("Requeued 1 job")
    expect(card(page, "Progress")).to_contain_text("30 done")
    assert pool.job(f"{array}.27")["RequestMemory"] == 200


def test_a_million_jobs_are_explained_held_released_and_cancelled(pool, page):
    array = pool.submit("--array", "1-1000000", "--memory", "1T", "--", "true")
    page.goto(f"/#/submission?id={array}")
    expect(card(page, "Why")).to_contain_text("No node matches")
    expect(card(page, "Why").locator("tr", has_text="Memory")).to_contain_text("0 of 1")
    expect(card(page, "Why")).to_contain_text(f"qs edit {array} RequestMemory=4096")
    assert page.locator("*").count() < 1_000
    press(page, "Cancel")
    press(page, "Go back")
    press(page, "Hold")
    press(page, "Hold it")
    expect(card(page, "Progress")).to_contain_text("1,000,000 held")
    press(page, "Release")
    expect(card(page, "Progress")).to_contain_text("1,000,000 idle")
    press(page, "Cancel")
    press(page, "Cancel it")
    expect(page.get_by_role("status")).to_have_text("Cancelled 1,000,000 jobs")
    expect(page.get_by_role("button", name="Cancel", exact=True)).to_be_disabled()
    assert pool.states(f"{array}.999999") == ["cancelled"]


def test_a_job_has_its_history_its_output_and_its_node(pool, page, gate):
    second = f"seq 200; echo warning >&2; {gate.wait}; echo the end"
    job = pool.sh(f"mkdir once 2>&- && echo first try && exit 3; {second}", "--retries", "1")
    page.goto(f"/#/submission?id={job}")
    output = card(page, "Output").locator("pre")
    expect(output).to_contain_text("199 200")
    steps = ["Submitted by", "Exited with status 3", "Running on node"]
    expect(card(page, "History").locator("li")).to_contain_text(steps)
    assert output.evaluate("pane => pane.scrollTop") > 0

    follow(page, "node")
    expect(figure(page, "CPUs given out")).to_have_text("1 of 4")
    follow(page, f"{job}.0")
    follow(page, "its output")
    expect(output).to_have_text("first try")
    follow(page, "Follow the latest")
    expect(output).to_contain_text("199 200")
    gate.open()
    expect(output).to_contain_text("200 the end")
    follow(page, "stderr")
    expect(output).to_have_text("warning")
    expect(page.locator("h1")).to_contain_text("done")


def test_a_workflow_is_drawn_and_one_of_its_nodes_is_retried(pool, page):
    parts = [f"part{number}" for number in range(12)]
    lines = [f"JOB {name} ok.sub NOOP" for name in ("first", *parts, "last")]
    lines += ["JOB join mend.sub", f"PARENT first CHILD {' '.join(parts)}"]
    lines += [f"PARENT {' '.join(parts)} CHILD join", "PARENT first join CHILD last"]
    workflow = pool.submit(write_dag(pool, "flow.dag", lines))
    page.goto(f"/#/submission?id={workflow}")
    boxes = page.locator(".box")
    expect(boxes).to_have_text(["firstdone", "part*12 of 12 done", "lastfutile", "joinfailed"])
    first, part, last, join = (box.bounding_box()["x"] for box in boxes.all())
    assert first < part < join < last
    expect(page.locator(".graph .head")).to_have_count(4)
    boxes.nth(1).click()
    expect(card(page, "Nodes of part*").locator("tbody a")).to_have_text(parts)

    boxes.nth(3).click()
    expect(page.locator("h1")).to_have_text("join failed")
    expect(card(page, "Why")).to_contain_text("exited with status 1")
    (pool.cwd / "mended").touch()
    press(page, "Retry")
    press(page, "Retry it")
    expect(page.locator("h1")).to_have_text("join done")
    follow(page, workflow)
    expect(page.locator("h1")).to_have_text("flow.dag done")


def test_nodes_shares_pilots_and_sites(pool, page, lab):
    lab.name = "annex"
    link(lab, pool)
    pool.run("qm", "drain", pool.pool, "node")
    (pool.cwd / "idle.toml").write_text(NEVER_STARTS)
    pool.qs("pilots", "add", "./idle.toml", "--max", "1", "--name", MARKUP[:30])
    try:
        pool.submit("--array", "1-3", "--", "true")
        page.goto("/#/nodes")
        expect(page.locator(".tiles b")).to_have_text(["annex", "node"])
        follow(page, "1 drained")
        expect(page.locator(".tiles a")).to_have_text(["node0 of 4 CPUsdrained"])
        page.get_by_label("Name contains").press_sequentially("nox")
        expect(card(page, "Map")).to_contain_text("No nodes match")
        follow(page, "Nodes")
        expect(page.get_by_label("Name contains")).to_have_value("")
        follow(page, "Shares")
        expect(card(page, "Users").locator("td").last).to_have_text("3")
        follow(page, "Pilots & sites")
        expect(card(page, f"Pilots of {MARKUP[:30]}").locator("tbody")).to_contain_text("77queued")
        expect(card(page, "Sites").locator("tbody tr")).to_contain_text(["this pool", "annex"])
    finally:
        pool.qs("pilots", "remove")
        pool.run("qm", "undrain", pool.pool, "node")


def test_users_text_stays_text_and_fits_a_phone_in_light_and_dark(pool, page):
    (pool.cwd / "items").write_bytes(f"{MARKUP}\ncaf".encode() + b"\xe9\n")
    command = ("sh", "-c", 'printf "\\033[31m%s\\n" "$0"; exit 1', "{}", MARKUP)
    array = pool.submit("--each-line", "items", "--name", MARKUP, "--", *command)
    name = "<i>" + "n" * 90
    workflow = pool.submit(write_dag(pool, "odd.dag", [f"JOB {name} ok.sub NOOP"]))
    pool.qs("wait", array, workflow, status=1)
    page.set_viewport_size({"width": 360, "height": 700})
    for view, title, shown in (
        ("overview", "Overview", MARKUP),
        ("submissions", "Jobs", MARKUP),
        (f"submission?id={array}", MARKUP, "caf\ufffd"),
        (f"job?id={array}.0", f"Job {array}.0", MARKUP),
        (f"submission?id={workflow}", "odd.dag", name),
        (f"workflow-node?id={workflow}/{name}", name, name),
        ("node?name=<b>", "Nothing to show", "No node is called <b>"),
        ("job?id=<i>", "Nothing to show", "'<i>' is not a job id"),
        ("constructor", "No such page", "overview"),
        ("nodes", "Nodes", "CPUs"),
        ("shares", "Shares", "Turn"),
        ("sources", "Pilots", "this pool"),
    ):
        page.goto(f"/#/{view}")
        expect(page.locator("h1")).to_contain_text(title)
        expect(page.locator("main")).to_contain_text(shown)
        assert page.locator("main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360, view
        if view.startswith(f"job?id={array}"):
            expect(page.locator("pre")).to_have_text(MARKUP)
    for scheme, sign in (("light", 1), ("dark", -1)):
        page.emulate_media(color_scheme=scheme)
        colours = "e => [getComputedStyle(e).backgroundColor, getComputedStyle(e).color]"
        paper, ink = (
            int(re.findall(r"\d+", one)[0]) for one in page.locator("body").evaluate(colours)
        )
        assert sign * (paper - ink) > 180


def test_another_browser_needs_a_link_of_its_own(pool, profile):
    spent = pool.web.link()
    assert pool.web.post("/open", {"token": spent.partition("#token=")[2]})[0] == 200
    with profile.browser.new_context() as other:
        page = other.new_page()
        page.goto(spent)
        expect(page.locator("h1")).to_have_text("This page needs a new link")
        page.goto(pool.web.link())
        expect(page.locator("h1")).to_have_text("Overview")
        assert other.cookies() == []


def test_it_says_when_the_pool_is_away_and_goes_on_when_it_is_back(pool, page):
    page.goto("/#/submissions")
    expect(page.locator("h1")).to_have_text("Jobs")
    kill_and_wait(pool.qm.pid)
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    pool.serve()
    pool.submit("--hold", "--name", "afterwards", "--", "true")
    expect(card(page, "Submissions")).to_contain_text("afterwards")
    expect(page.locator("#trouble")).to_be_empty()


def test_each_member_of_a_parallel_job_has_its_stream_though_the_other_is_a_file(pool, page):
    (pool.cwd / "pair.sub").write_text(
        "universe = parallel\nmachine_count = 2\nshould_transfer_files = NO\n"
        "shell = echo I am $(Node) >&2\noutput = pair.$(Node)\n"
        '+ParallelShutdownPolicy = "WAIT_FOR_ALL"\nqueue\n'
    )
    page.goto(f"/#/job?id={pool.submit('--wait', 'pair.sub')}.0&stream=stderr")
    expect(card(page, "Output")).to_contain_text("I am 0")
    follow(card(page, "Output"), "1")
    expect(card(page, "Output")).to_contain_text("I am 1")
