"""What each keyword of a DAG file comes to, and how a faulty file is refused."""

import pytest

from qyard.formats.dag import draft, sources
from qyard.formats.kinds import kind_of
from qyard.model.workflow import Description, Hook, Node, Variable
from tests.formats.dags import edges, nodes, read, refusal, variables

TWO = "JOB A a.sub\nJOB B b.sub\n"


def test_nodes_of_every_kind(tmp_path):
    text = """\
        # A comment.
        // Another.
        job A a.sub DIR "my dir" noop
        Node b 'b c.sub' done dir /x
        SUBDAG EXTERNAL it's inner.dag
        FINAL Z z.sub
        SERVICE S s.sub
        PROVISIONER P p.sub
    """
    assert read(tmp_path, text).workflow.nodes == (
        Node("A", file="a.sub", directory="my dir", noop=True),
        Node("b", file="b c.sub", directory="/x", done=True),
        Node("it's", "subdag", "inner.dag"),
        Node("Z", "final", "z.sub"),
        Node("S", "service", "s.sub"),
        Node("P", "provisioner", "p.sub"),
    )


def test_all_that_is_said_of_a_node_may_come_before_it(tmp_path):
    text = """\
        SCRIPT DEFER 4 30 DEBUG out.txt all PRE A ./pre $JOB  x
        SCRIPT POST A post $RETURN
        SCRIPT HOLD A mail
        PRE-SKIP A 3
        RETRY A 2 unless_exit -9
        ABORT_DAG_ON A 7 RETURN 0
        PRIORITY A -5
        CATEGORY A heavy
        MAXJOBS heavy 2
        DONE A
        JOB A a.sub
    """
    workflow = read(tmp_path, text).workflow
    assert workflow.settings.categories == {"heavy": 2}
    assert workflow.nodes[0] == Node(
        "A",
        file="a.sub",
        done=True,
        pre=Hook(("./pre", "$JOB", "x"), (4, 30), ("out.txt", "all")),
        post=Hook(("post", "$RETURN")),
        hold=Hook(("mail",)),
        pre_skip=3,
        retries=2,
        unless_exit=-9,
        abort_on=7,
        abort_return=0,
        category="heavy",
        priority=-5,
    )


def test_descriptions_keep_their_text_and_their_line(tmp_path):
    text = """\
        JOB A {
          arguments = a \\
          JOB } x
        } DIR d NOOP
        JOB B shared
        SUBMIT-DESCRIPTION shared @=end
        }
        @end
        JOB C shared
    """
    dag = read(tmp_path, text)
    assert dag.workflow.descriptions == (
        Description("  arguments = a \\\n  JOB } x\n", "main.dag", 2),
        Description("}\n", "main.dag", 7),
    )
    assert dag.workflow.nodes == (
        Node("A", description=0, directory="d", noop=True),
        Node("B", description=1),
        Node("C", description=1),
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r'x="a \"b\" \\ c" y = "$(JOB)"', [("x", 'a "b" \\ c'), ("y", "$(JOB)")]),
        (r'x="C:\new" y="" z=bare', [("x", r"C:\new"), ("y", ""), ("z", "bare")]),
        (r"""x='it\'s "so"' y="'\t'" """, [("x", 'it\'s "so"'), ("y", r"'\t'")]),
        ('+Lab="1" My.Dose="2" +lab="3"', [("My.lab", "3"), ("My.Dose", "2")]),
        ('APPEND x="# 1"', [("x", "# 1", True)]),
        ('append = "1" prepend="2"', [("append", "1"), ("prepend", "2")]),
        ('x="one \\\n  # no\n  two" \\\n y="3"', [("x", "one two"), ("y", "3")]),
    ],
)
def test_variables(tmp_path, text, expected):
    (node,) = read(tmp_path, f"JOB A a.sub\nVARS A {text}").workflow.nodes
    assert node.variables == tuple(Variable(*one) for one in expected)


def test_the_last_word_on_a_node_prevails_and_all_nodes_stays_in_its_file(tmp_path):
    text = f"""{TWO}FINAL Z z.sub\nSERVICE V v.sub\nSPLICE S s.dag
VARS A x="own"\nVARS all_nodes x="all"\nVARS B x="own"\nRETRY ALL_NODES 3\nRETRY A 1
INCLUDE more.dag"""
    beside = {
        "s.dag": "JOB I i.sub\nPRIORITY ALL_NODES 2",
        "more.dag": "JOB C c\nPRIORITY ALL_NODES 1",
    }
    found = nodes(read(tmp_path, text, beside))
    assert {name: (variables(n).get("x"), n.retries, n.priority) for name, n in found.items()} == {
        "A": ("all", 1, 1),
        "B": ("own", 3, 1),
        "Z": (None, 0, 0),
        "V": (None, 0, 0),
        "S+I": (None, 0, 2),
        "C": (None, 0, 1),
    }


def test_splices_within_splices(tmp_path):
    text = f"{TWO}SPLICE S outer.dag DIR d\nPARENT A CHILD S\nPARENT S CHILD B\nMAXJOBS +all 1"
    beside = {
        "d/outer.dag": "JOB X x DIR /abs\nSPLICE T inner.dag DIR e\nJOB L l\nPARENT X CHILD T\n"
        "MAXJOBS T+own 5",
        "d/e/inner.dag": "INCLUDE nodes.inc\nPARENT I CHILD J\nCATEGORY I own\nCATEGORY J +all\n"
        "MAXJOBS own 9\nMAXJOBS +all 9",
        "d/e/nodes.inc": "JOB I i DIR f\nJOB J j",
    }
    dag = read(tmp_path, text, beside)
    assert edges(dag) == {"A>S+X", "A>S+L", "S+X>S+T+I", "S+T+I>S+T+J", "S+T+J>B", "S+L>B"}
    assert {name: (n.directory, n.category) for name, n in nodes(dag).items() if "+" in name} == {
        "S+X": ("/abs", ""),
        "S+T+I": ("d/e/f", "S+T+own"),
        "S+T+J": ("d/e", "+all"),
        "S+L": ("d", ""),
    }
    assert dag.workflow.settings.categories == {"S+T+own": 5, "+all": 1}


def test_a_description_is_found_in_its_own_splice_first(tmp_path):
    def described(name):
        return f"SUBMIT-DESCRIPTION d {{\n{name}\n}}\n"

    text = described("top") + "SPLICE S s.dag\nSPLICE T t.dag"
    workflow = read(
        tmp_path, text, {"s.dag": described("s") + "JOB A d", "t.dag": "JOB A d"}
    ).workflow
    assert [workflow.descriptions[n.description].text for n in workflow.nodes] == ["s\n", "top\n"]


def test_pins_join_splices(tmp_path):
    beside = {"s.dag": f"{TWO}PIN_OUT A 1\nPIN_OUT B 2\nPIN_IN B 1\nPIN_IN A 2\nPIN_IN B 2"}
    dag = read(tmp_path, "SPLICE S s.dag\nSPLICE T s.dag\nCONNECT S T", beside)
    assert edges(dag) == {"S+A>T+B", "S+B>T+A", "S+B>T+B"}


def test_what_is_said_of_the_whole(tmp_path):
    text = f"""{TWO}CONFIG my.conf\nVARS A x="1"\nVARS B PREPEND x="1"\nDOT g.dot OVERWRITE
SET_JOB_ATTR Lab = "a = b"\nENV SET A=1;B=two words\nENV GET PATH\nJOBSTATE_LOG j.log"""
    knobs = """\
        dagman_max_jobs_submitted = 7
        DAGMAN_MAX_JOBS_IDLE = 6
        DAGMAN_MAX_PRE_SCRIPTS = 5
        DAGMAN_MAX_POST_SCRIPTS = 0
        DAGMAN_DEFAULT_PRIORITY = -3
        DAGMAN_ALWAYS_RUN_POST = True
        DAGMAN_DEFAULT_APPEND_VARS = true
        DAGMAN_SUBMIT_DELAY = 5
    """
    dag = read(tmp_path, text, {"my.conf": knobs})
    s = dag.workflow.settings
    assert (s.max_jobs, s.max_idle, s.max_pre, s.max_post, s.priority) == (7, 6, 5, 0, -3)
    assert (s.always_run_post, s.dot, s.attrs) == (True, "g.dot", {"Lab": '"a = b"'})
    assert [node.variables[0].is_appended for node in dag.workflow.nodes] == [True, False]
    assert dag.environment == {"A": "1", "B": "two words"}
    assert [warning.partition(" is ignored")[0] for warning in dag.warnings] == [
        "my.conf:8: DAGMAN_SUBMIT_DELAY",
        "main.dag:10: JOBSTATE_LOG",
    ]


def test_the_first_status_file_counts(tmp_path):
    dag = read(tmp_path, f"{TWO}NODE_STATUS_FILE one always_update 5\nNODE_STATUS_FILE two 9")
    s = dag.workflow.settings
    assert (s.status_file, s.status_every_s, s.status_always) == ("one", 5, True)
    assert "only the first" in dag.warnings[0]


def test_several_files_are_one_workflow(tmp_path):
    beside = {"d/other.dag": "INCLUDE a.inc\nRETRY ALL_NODES 1", "d/a.inc": "JOB A a.sub"}
    dag = read(tmp_path, "JOB A a.sub", beside, others=["d/other.dag"], use_dag_dir=True)
    assert [(n.name, n.directory, n.retries) for n in dag.workflow.nodes] == [
        ("0.A", "", 0),
        ("1.A", "d", 1),
    ]


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("PARENT A CHILD Bb", "there is no node 'Bb'"),
        ("PARENT a CHILD B", "did you mean A?"),
        ("PARENT A CHLD B", "did you mean CHILD?"),
        ("PARENT A B", "has no CHILD"),
        ("PARENT A CHILD", "nodes on both sides"),
        ("PARENT A CHILD A", "cycle: A -> A"),
        ("PARENT ALL_NODES CHILD A", "ALL_NODES does not go with PARENT"),
        ("PARENT A CHILD Z\nFINAL Z z", "FINAL node Z can have neither"),
        ("PARENT A CHILD B # then", "comment on a line of its own"),
        ("CHILD B", "line of its PARENT"),
        ("RETRI A 3", "did you mean RETRY?"),
        ("RETRY C 3", "there is no node 'C'"),
        ("RETRY A three", "'three' is not a whole number"),
        ("RETRY A -1", "from 0 to"),
        ("RETRY A 1 UNLESS 2", "'UNLESS' does not belong"),
        ("RETRY A 1 UNLESS-EXIT", "incomplete"),
        ("RETRY Z 1\nFINAL Z z", "RETRY does not go with the FINAL node Z"),
        ("RETRY S 1\nSPLICE S empty.dag", "S is a splice"),
        ("ABORT-DAG-ON A 1 RETURN 256", "from 0 to 255"),
        ("JOB A again.sub", "A already, at main.dag:1"),
        ("JOB C", "write JOB NAME SUBMIT-FILE"),
        ("JOB C c.sub DIR", "no directory"),
        ('JOB C "c.sub', "quotes"),
        ("JOB Child c.sub", "cannot be a name"),
        ("JOB C+D c.sub", "holds a +"),
        ("JOB\xa0C c.sub", "space that is not ASCII"),
        ("JOB C c.dag.condor.sub", "write SUBDAG EXTERNAL C c.dag"),
        ("JOB C {\nexecutable = x", "never closed"),
        ("JOB C { executable = x }", "on the next line"),
        ("SUBDAG C c.dag DIR d", "EXTERNAL must follow"),
        ("SPLICE A empty.dag", "there is a node A already"),
        ("SPLICE S missing.dag", "cannot read missing.dag"),
        ("INCLUDE main.dag", "main.dag -> main.dag"),
        ("SCRIPT A pre.sh x", "'A' does not belong"),
        ("SCRIPT PRE A", "incomplete"),
        ("VARS A x", 'is not NAME="VALUE"'),
        ('VARS A x="1', 'is not NAME="VALUE"'),
        ("VARS A x=\u201c1\u201d", "curly quotes"),
        ('VARS A queue_name="1"', "begins with queue"),
        ("MAXJOBS c 0\nCATEGORY A c", "could ever run"),
        ("CONNECT S S\nSPLICE S empty.dag", "do not match"),
        ("SET_JOB_ATTR Lab = 1 +", "Lab"),
        ("CONFIG missing.conf", "cannot read missing.conf"),
        ("ENV PUT A=1", "'PUT' does not belong"),
        ("executable = x", "belongs in a node's submit file"),
        ("REJECT", "REJECT marks"),
        ("WEAK PARENT A CHILD B", "WEAK is not supported"),
        ("TOLERANCE A 5%", "TOLERANCE is not supported"),
    ],
)
def test_a_fault_is_told_with_its_line(tmp_path, line, told):
    error = refusal(tmp_path, TWO + line, {"empty.dag": ""})
    assert error.where == "main.dag:3" and told in str(error)


def test_a_cycle_is_told_by_its_nodes_and_lines_however_long(tmp_path):
    beside = {"s.dag": "JOB I i\nJOB J j\nPARENT I CHILD J"}
    error = refusal(tmp_path, "JOB A a\nSPLICE S s.dag\nPARENT A CHILD S\nPARENT S CHILD A", beside)
    assert error.where == "main.dag:4" and error.cause.endswith("A -> S+I -> S+J -> A")
    assert all(place in error.fix for place in ("s.dag:3", "main.dag:3", "main.dag:4"))
    ring = "".join(f"JOB n{n} a\nPARENT n{n} CHILD n{(n + 1) % 5000}\n" for n in range(5000))
    error = refusal(tmp_path, ring)
    assert error.where == "main.dag:10000" and "n4999 -> n0" in error.cause
    assert len(str(error)) < 500


@pytest.mark.parametrize(
    ("line", "last", "told"),
    [
        ("SPLICE s{n} {file}", "JOB A a", "1,000,000 nodes"),
        ("SPLICE s{n} {file}", "", "5,000,000 lines"),
        ("INCLUDE {file}", "MAXJOBS c 1", "5,000,000 lines"),
        ("INCLUDE {file}", "MAXJOBS c 1\n#" + "x" * 100_000, "characters"),
    ],
    ids=["nodes", "empty splices", "lines", "characters"],
)
def test_files_that_multiply_are_refused_before_they_are_written_out(tmp_path, line, last, told):
    def tenfold(depth):
        return "\n".join(line.format(n=n, file=f"{depth + 1}.dag") for n in range(10))

    beside = {f"{depth}.dag": tenfold(depth) for depth in range(1, 30)} | {"30.dag": last}
    assert told in refusal(tmp_path, tenfold(0), beside).cause


def test_files_within_files_have_an_end(tmp_path):
    (tmp_path / "again").symlink_to(".")
    assert "part of itself" in refusal(tmp_path, "SPLICE S main.dag DIR again").cause
    beside = {f"{n}.dag": f"SPLICE S {n + 1}.dag" for n in range(1, 200)}
    assert "100 deep" in refusal(tmp_path, "SPLICE S 1.dag", beside).cause
    assert len(nodes(read(tmp_path, "SPLICE S 102.dag", {"200.dag": "JOB A a"}))) == 1


def test_short_lines_that_say_much_are_bounded(tmp_path, monkeypatch):
    many = "".join(f"JOB n{n} a\n" for n in range(2000))
    error = refusal(tmp_path, f'{many}VARS ALL_NODES x="{"x" * 100_000}"')
    assert error.where == "main.dag:2001" and f"{sources.MAX_CHARS:,} characters" in error.cause
    monkeypatch.setattr(draft, "MAX_WORKFLOW_LINK_ENDS", 10_000)
    text = "JOB A a\nSPLICE S s.dag\nPARENT A CHILD" + " S" * 100_000
    assert "parents and children" in refusal(tmp_path, text, {"s.dag": many}).cause


def test_a_line_of_many_parents_and_children_stays_one_link(tmp_path):
    names = [f"n{n}" for n in range(2000)]
    text = "".join(f"JOB {name} a\n" for name in names)
    text += f"PARENT {' '.join(names[:1000])} n0 CHILD {' '.join(names[1000:])}"
    (link,) = read(tmp_path, text).workflow.links
    assert (link.parents, link.children) == (tuple(range(1000)), tuple(range(1000, 2000)))


@pytest.mark.parametrize(
    "text", ["NODE A a.sub", "INCLUDE all.dag", "SUBMIT_DESCRIPTION d {\nqueue\n}\nJOB A d"]
)
def test_a_dag_is_told_by_its_content(text):
    assert kind_of(text) == "dag"
