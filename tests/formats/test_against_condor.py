"""Files of our own, and random ones, give the jobs that the real condor_submit gives."""

from random import Random

import pytest

from tests.formats.oracle import RefusedError, by_condor, by_qs

FILES = {
    "x": "#!/bin/sh\n",
    "list": '#!/bin/sh\necho a 1\necho "b $1"\necho c 3\n',
    "emit": '#!/bin/sh\necho "arguments = $*"\n',
    "common.inc": "a = included\nif defined b\n  include : sub/inner.inc\nendif\n",
    "sub/inner.inc": "a = $(a) twice\n",
    "items": "s1, left arm, day 2\ns2 x\n# s3\ns4\n",
    "table.csv": "a,B\n1 x, 2\n3,4,5\n6\n",
    "bare.csv": "1 x;2\n3;4\n",
    "a.dat": "",
    "b.dat": "",
    "c.dat/in": "",
}
SAME = """
args = $(a:x y) $(b:$(c:z)) $ENV(FOO) $ENV(NO) $ENV(NO:d) [$ENV(EMPTY:d)] $(DOLLAR)(a) [$(a/b)]
a = 3 ; b = $(a) * 2 + 1 ; args = $INT(b) $INT(2.7) $INT(-2.7) $INT(true) $INT(7/2)
a = 42 ; args = $INT(a,%05d) $INT(a,x%xy%%) $INT(a,%#o) $INT(a,%+i) $INT(a,%lld) $INT(a,%c)
a = -42 ; args = $INT(a,%05d) $INT(a,%x) $INT(a,%u) $INT(a,%.4d) $INT(a,%07.4d) $INT(a,%-5d).
n = $(Process) + 1 ; m = 10 - 3 * $(Step) ; args = $INT(n,%03d) $INT(m,%03d) $INT(n) ; queue 6
n = $(Process) % 3 ; m = $(Process) * $(Process) ; args = $INT(n) $INT(m) $INT(n,%x) ; queue 5
n = 1$(Process) + 1 ; output = o$INT(ClusterId,%05d).$INT(n).$INT(ProcId,%3d) ; queue 11
a = 3 ; b = 1 / 3.0 ; args = $REAL(a) $REAL(b) $REAL(a,%.0f) $REAL(b,%e) $REAL(1e20) $REAL(b,%8.2f)
a = strcat("x", 1) ; b = no way ; args = $STRING(a) $STRING(b) [$STRING(a,%-4s)] $STRING(a,%.1s)
a = 2 > 1 ; b = toUpper("x") ; args = $EVAL(a) $EVAL(b) $EVAL(1.5*2) $EVAL(c+1) $EVAL(7%4)
a = abcdef ; n = 2 ; args = $SUBSTR(a,n) $SUBSTR(a,1,3) $SUBSTR(a,-2) $SUBSTR(a,0,-2) .$SUBSTR(a,9)
a = abcdef ; args = $SUBSTR(a,-9,2) .$SUBSTR(a,4,-3) .$SUBSTR(none,1)
l = p, q q,r ; args = $CHOICE(Process,l) $CHOICE(Step, a, b, c) $CHOICE(1+1,l) ; queue 3
l = q q ; args = $RANDOM_CHOICE(a,a) $RANDOM_CHOICE(l) $RANDOM_CHOICE(z) $RANDOM_INTEGER(4,6,5)
p = /a/b.tar.gz ; args = $BASENAME(p) $BASENAME(p,.TAR.gz) $BASENAME(p,.zip) $DIRNAME(p) $Fn(q/r.s)
p = ./r.s ; initialdir = sub ; args = $Ff(p) $Ffd(p) $Ffp(p)
p = d/r.s ; p = $Fn(p).t ; args = $(p)
p = out/$(Cluster).$(Process).txt ; args = $Fnx(p) $Fn(p) ; queue 2
args = $Fn(Item) $Fx(Item) ; queue matching files *.dat
+A = 1 ; MY.B = "$(MY.A)x" ; +C = $(my.b) ; -A =
+A = "C:\\dir\\new\\" ; +B = regexp("\\.edu\\d", "x\\"y") ; +C = "\\\\$(Process)"
a = size("\\n") ; b = strcat("\\t", "x") ; args = $INT(a) $EVAL(b) $STRING(b)
n = q ; b$(n) = 5 ; +Z$(n) = 3 ; args = $(bq) $(MY.Zq)
args = $(ARCH) $(OPSYS) $(IsLinux) $(IsWindows) $(SUBMIT_FILE) $(Year) $(Month)
args = $(OPSYSANDVER) $(OPSYSVER) $(OPSYSMAJORVER)
RequestCpus = 2 ; RequestMemory = 2G ; args = $(request_cpus) $(Request_Memory)
if defined a ; args = 1 ; elif ! defined b ; args = 2 ; else ; args = 3 ; endif
a = ; b = 1 ; if defined a ; args = 1 ; elif defined b ; args = 2 ; else ; args = 3 ; endif
n = b ; b = 1 ; IF defined $(n) ; args = 1 ; ENDIF ; if defined $(none) ; args = 2 ; endif
if false ; no statement ; if nonsense ; else ; args = 1 ; endif ; else ; args = 2 ; endif
if $(none) ; args = 1 ; elif 0.0 ; args = 2 ; elif yes ; args = 3 ; elif true ; args = 4 ; endif
t = 2 > 1 ; if $INT(t) ; args = 1 ; endif
if version >= 8.1.6 ; a = 1 ; endif ; if version < 25.7 ; b = 1 ; endif ; args = $(a),$(b)
if version == 25.7 ; a = 1 ; endif ; if version != 25.7.1 ; b = 1 ; endif ; args = $(a),$(b)
if version > 25.7 ; a = 1 ; endif ; if ! version <= 25.10.0 ; b = 1 ; endif ; args = $(a),$(b)
if false ; queue 5 ; endif ; if true ; args = 1 ; queue 2
b = 1 ; f = common ; include : $(f).inc ; args = $(a)
include ifexist : none ; include ifexist : common.inc ; args = $(a)
include : ./emit a $HOME * |
include command : ./emit b
include command into kept : ./emit first ; include command into kept : ./emit second
warning : mind $(none) ; if false ; error : never ; endif
args @=end ; a ; # no ; b \\ ; c ; @end ; MY.Z @= ; 1 + ; 2 ; @
environment @=e ; A=1 ; B=2 ; @e
args = a \\ ; b\\ ; c
args = $(Row) $(ItemIndex) $(Item) ; queue 2 in [1::2] a b c d ; queue in [2] (a b c d)
args = $(Row) $(Item) ; queue in [-2:] a b c d ; queue in [:-3] ( ; a b ; c d ; )
args = $(a)/$(b)/$(Row) ; queue a,b from items ; queue a b from [1:3] items
args = $(a)/$(b) ; queue a,b from ./list 2 |
args = $(a)/$(b) ; queue a,b from [1:] ( ; 1 2 ; 3 4 ; )
args = $(a)/$(b)/$(Row) ; queue from table table.csv ; queue 2 from TABLE [1:] table.csv
args = $(a)/$(b) ; queue a,b from table(header=none,sep=;) bare.csv
args = $(a)/$(b) ; queue a,b from table(standard) items
args = $(a)/$(b) ; queue from table ( ; a,b ; 1 x,2 ; )
args = $(Item) ; queue matching files [1:] *.dat ; queue matching dirs *.dat
n = 2 ; args = $(Process) ; queue $INT(n) ; queue $(n) + 1 ; iterate
Cmd = x ; Iwd = sub ; stdin = ../x ; stdout = o ; stderr = e ; Env = A=1 ; prio = 3
TransferInputFiles = a.dat ; TransferOutputFiles = o ; ShouldTransferFiles = YES
arguments2 = "a 'b c'" ; environment2 = "A='1 2'"
shell = echo "a  b" $HOME | wc > 'c' ; args = unused
universe = parallel ; machine_count = 1 ; output = o.$(Process)
universe = docker ; docker_image = debian:12 ; docker_pull_policy = always
universe = container ; container_image = docker://debian:12
+SingularityImage = "/cvmfs/a/b"
"""
REFUSED = """
if false
else
endif
if true ; else ; else ; endif
if true ; else ; elif true ; endif
if 1 > 0 ; endif
if maybe ; endif
if version 8 ; endif
error : stop
include : none
include often : common.inc
include : job.sub
args @=end ; a
args = $INT(a)
args = $INT(1,%f)
args = $REAL(1,%n)
args = $STRING(a,%d)
args = $CHOICE(2,a,b)
args = $CHOICE(0,none)
args = $SUBSTR(a)
args = $RANDOM_INTEGER(2,1)
args = $RANDOM_INTEGER(1,2,0)
use template : none
queue in [::-1] a b
"""


@pytest.fixture
def write(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)

    def write(line):
        ending = "" if "queue " in line else "queue\n"
        text = line.replace(" ; ", "\n")
        (tmp_path / "job.sub").write_text(f"executable = x\n{text}\n{ending}")
        return tmp_path / "job.sub"

    return write


@pytest.mark.parametrize("line", SAME.strip().split("\n"))
def test_the_same_jobs(write, line):
    path = write(line)
    assert by_qs(path) == by_condor(path) != []


@pytest.mark.parametrize("line", REFUSED.strip().split("\n"))
def test_both_refuse(write, line):
    path = write(line)
    with pytest.raises(RefusedError):
        by_condor(path)
    with pytest.raises(RefusedError, match=r"^qs: job\.sub:\d+: .*\n  fix: "):
        by_qs(path)


@pytest.mark.parametrize(
    "path",
    ["/a/b/c.d.e", "a/b/c", "c.d", "c", "a.b/c/", "x/y/.c", '"a/b/c.d"', "./a/b.", "/a/b/.c.d"],
)
def test_every_set_of_file_name_letters(write, path):
    sets = ["".join(c for n, c in enumerate("fpdnxb") if bits >> n & 1) for bits in range(64)]
    sets += ["dd", "ddnx", "ddb"] * (path.count("/") > 1) + ["u", "w", "NX"]
    lines = [
        f'+A{number} = "$F{letters}(p)."' for number, letters in enumerate(sets) if letters != "w"
    ]
    if path.startswith("/"):  # Of a part that is empty, HTCondor makes a single quote.
        lines += ["output = $Fqan(p)"]
        lines += [f"+Q{part} = $Fq{part}(p)" for part in ("", "n", "x", "nx", "p", "pb", "d")]
    file = write(" ; ".join([f"p = {path}", "args = $Fw(p) $Fqa(p) $Fwnx(p)", *lines]))
    assert by_qs(file) == by_condor(file)


def _random_file(rng):
    """Macros refer only to those before them in the alphabet, or to themselves."""

    def word(names):
        name, small = rng.choice(names), lambda: rng.randint(-4, 4)
        return rng.choice(
            [
                rng.choice(["w", "7", "d/e.f", "x.y", "-", "$-", ","]),
                f"$({name})",
                f"$({name.upper()}:{rng.choice(['d', 'e f', '$(Step)'])})",
                f"$({rng.choice(['Process', 'Step', 'Row', 'Cluster', 'v', 'w'])})",
                f"$F{rng.choice(['n', 'x', 'nx', 'p', 'xb'])}(v)",
                f"$SUBSTR(v,{small()},{small()})",
                f"$INT(n{rng.choice(['', ',%03d', ',%x', ',%+d'])})",
                f"$REAL(n{rng.choice(['', ',%.2f'])})",
                "$CHOICE(Step,p,q,r)",
                "$ENV(FOO)",
            ]
        )

    def value(names):
        return rng.choice(["", " ", " \\\n  "]).join(word(names) for _ in range(rng.randint(1, 3)))

    def block(depth):
        lines = []
        for _ in range(rng.randint(1, 4)):
            if depth < 2 and rng.random() < 0.3:
                tests = ["true", "0", "defined a", "! defined b", "version > 9.0", "$(none)"]
                for keyword in ["if", *["elif"] * rng.randrange(2)]:
                    lines += [f"{keyword} {rng.choice(tests)}", *block(depth + 1)]
                lines += [*(["else", *block(depth + 1)] * rng.randrange(2)), "endif"]
            else:
                names = "abc"[: rng.randint(1, 3)]
                lines.append(f"{names[-1]} = w{value(names)}")
        return lines

    lines = []
    for _ in range(rng.randint(1, 3)):
        lines.append("w = none")  # Or HTCondor leaves a marker in the variable of an earlier queue.
        number = rng.choice(["$(Process)", "$(Step)", "$(Row)", "3"])
        lines.append(f"n = {number} {rng.choice('+-*/%')} {rng.randint(1, 4)}")
        lines += [*block(0), f"args = A{value('abc')}", f'+Z = "{value("abc")}"']
        lines.append(f"environment = E=e{value('abc')}.")
        piece = rng.choice(["", "[1:]", "[:2]", "[::2]", "[-2:]"])
        items = [f"v in {piece} (k.l m/n.o p)", f"v,w from {piece} (\nq.r s t\nu/v,w\nx.y z\n)"]
        lines.append(f"queue {rng.randint(1, 3)} {rng.choice(items)}")
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(100))
def test_random_files(write, seed):
    path = write(_random_file(Random(seed)))
    assert by_qs(path) == by_condor(path) != []
