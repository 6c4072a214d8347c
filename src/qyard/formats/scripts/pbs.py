"""The directives of OpenPBS, PBS Pro and Torque, and what each does to a request."""

import re
from collections.abc import Sequence
from datetime import datetime, time, timedelta
from operator import mul

from qyard.formats.decoding import shown
from qyard.formats.scripts import file_names, placing, values
from qyard.formats.scripts.getopt import Given, Grammar, Word
from qyard.formats.scripts.request import Request
from qyard.model.errors import InputError, suggestion
from qyard.model.moments import parse_moment
from qyard.model.units import KIB, MIB, parse_size

_FOR_SITES = "b= c= C= D= k= m= M= R= T= u= f z"
_QSUB = Grammar(
    "qsub", f"{_FOR_SITES} a= A= d= e= h I j= J= l= n N= o= p= P= q= r= S= t= v= V w= W= X".split()
)
_RESOURCES = (
    *("select", "nodes", "walltime", "place", "ncpus", "procs", "ppn", "mem", "pmem"),
    *("ngpus", "gpus", "mpiprocs", "ompthreads", "file", "host", "feature"),
)
_KNOWN_TO_SITES = ("vmem", "pvmem", "cput", "pcput", "nice", "arch", "software", "qos", "model")
_ATTRIBUTES = ("depend", "umask", "max_run_subjobs", "block", "stagein", "stageout", "sandbox")


def apply_directives(request: Request, words: Sequence[Word]) -> None:
    options, stray = _QSUB.read(words)
    if stray:
        fix = (
            "join resources with commas and no blanks, and put quotes around a value that has some"
        )
        raise InputError(f"{shown(stray[0].text)} is not an option", fix=fix, where=stray[0].where)
    for word in ("pack", "scatter"):
        if any(one.name == "l" and re.search(f"place=[^,]*{word}", one.value) for one in options):
            request.switches[word] = "1"
    for given in options:
        try:
            _apply(request, given)
        except InputError as error:
            cause = f"-{given.name}: {error.cause}"
            raise InputError(cause, fix=error.fix, where=given.where) from None


def _apply(request: Request, given: Given) -> None:
    letter, value, where = given
    match letter:
        case "a":
            request.begin_at = _moment(value)
        case "A" | "P":
            request.labels["Account" if letter == "A" else "Project"] = value
        case "d" | "w":
            request.cwd = file_names.from_home(value)
            file_names.warn_of_variables(request, value, where, file_names.PBS_VARIABLES)
        case "e" | "o":
            path = file_names.from_home(re.sub(r"^[\w.-]+:", "", value))  # Without its host.
            known = (*file_names.PBS_VARIABLES, "PBS_JOBID", *file_names.PBS_INDEXES)
            file_names.warn_of_variables(request, path, where, known)
            setattr(request, "stderr" if letter == "e" else "stdout", path)
        case "h":
            request.hold = True
        case "I" | "X":
            raise InputError("interactive jobs are not supported", fix="use qs run --pty -- bash")
        case "j":
            request.join = values.choice(value, "oe", "eo", "n")
        case "J" | "t":
            values.set_array(request, value)
        case "l":
            for entry in filter(None, map(str.strip, value.split(","))):
                _ask(request, entry, where)
        case "n":
            request.exclusive = True
        case "N":
            request.name = value
        case "p":
            request.priority = values.count(value, least=-1024, most=1023)
        case "q":
            placing.wish_for(request, "Queue", value.partition("@")[0])
        case "r":
            request.rerun = values.choice(value, "y", "n") == "y"
        case "S":
            request.shell = value.partition(",")[0].partition("@")[0]
        case "v":
            values.set_variables(request, value)
        case "V":
            request.exports = "all"
        case "W":
            for entry in re.split(r",(?=\w+=)", value):
                _set_attribute(request, entry, where)
        case _:
            request.warn(f"-{letter} is for a site's own PBS, and is ignored", where)


def _set_attribute(request: Request, entry: str, where: str) -> None:
    name, _, value = entry.partition("=")
    match name := name.lower():
        case "depend":
            values.set_dependencies(request, value)
        case "umask":
            if not re.fullmatch(r"0?[0-7]{1,3}", value):
                raise InputError(f"{shown(value)} is not a umask", fix="write, for example, 022")
            request.umask = int(value, 8)
        case "max_run_subjobs":
            request.max_running = values.count(value)
        case "stagein" | "stageout":
            fix = "copy the files in the script, or use qs submit --input and --output"
            raise InputError(f"{name} is not supported", fix=fix)
        case _:
            _ignore(request, name, _ATTRIBUTES, where)


def _ask(request: Request, entry: str, where: str) -> None:
    name, equals, value = entry.partition("=")
    if not equals and name.lower() in _RESOURCES:
        raise InputError(f"{name} needs a value", fix=f"write {name}=VALUE, without blanks")
    match name := name.lower():
        case "walltime":
            request.time_s = _duration(value)
        case "select":
            _select(request, value, where)
        case "nodes":
            _nodes(request, value, where)
        case "place":
            request.exclusive = "excl" in value.lower()
        case "ncpus":
            request.least_cpus = values.count(value)
        case "procs":
            request.tasks = values.count(value)
        case "ppn":
            request.tasks_per_node = values.count(value)
        case "mem" | "pmem":
            request.memory = _size(value, MIB), "job" if name == "mem" else "task"
            if value.isdigit() and 0 < _size(value, 1) < MIB:
                request.warn(f"{entry} is in bytes; for gigabytes write {value}gb", where)
        case "ngpus" | "gpus":
            request.gpus = values.count(value, least=0)
        case "file":
            request.disk_kib = _size(value, KIB)
        case "host" | "vnode":
            request.conditions["host"] = placing.is_among([value])
        case "feature":
            placing.wish_for_features(request, value.replace(":", "&"))
        case "wd":
            request.cwd = "."
        case "mpiprocs":
            request.tasks = values.count(value, least=0)
        case "ompthreads":
            request.env["OMP_NUM_THREADS"] = str(values.count(value))
        case _:
            _ignore(request, name, (*_RESOURCES, *_KNOWN_TO_SITES), where)


def _select(request: Request, text: str, where: str) -> None:
    """Each chunk is a member of a parallel job, unless all are to be packed on one node."""
    chunks = [chunk.split(":") for chunk in text.split("+")]
    counts = [1 if "=" in chunk[0] else values.count(chunk.pop(0)) for chunk in chunks]
    earlier_gpus, earlier_memory, sizes = request.gpus, request.memory, []
    request.nodes = request.tasks_per_node = 0
    for chunk in chunks:
        request.tasks, request.least_cpus, request.gpus, request.memory = 1, 1, 0, None
        for entry in chunk:
            _ask_within(request, entry, where)
        tasks, mib = request.tasks_per_node or request.tasks, request.requests.get("memory", 0)
        sizes.append((request.least_cpus, request.gpus, mib, tasks))
        request.tasks_per_node = 0
    columns = list(zip(*sizes, strict=True))
    cpus, gpus, mib, request.tasks = (sum(map(mul, counts, column)) for column in columns)
    if "pack" not in request.switches:
        request.nodes, request.may_share_nodes = sum(counts), "scatter" not in request.switches
        cpus, gpus, mib, _ = map(max, columns)
        _warn_if_unlike(request, sizes, where)
    request.least_cpus, request.gpus = cpus, gpus or earlier_gpus
    request.memory = (mib, "node") if mib else earlier_memory


def _nodes(request: Request, text: str, where: str) -> None:
    nodes = [node.split(":") for node in text.split("+")]
    request.nodes = sum(values.count(node[0]) if node[0].isdigit() else 1 for node in nodes)
    hosts = [first for first, *_ in nodes if not first.isdigit() and "=" not in first]
    earlier, sizes, properties = (request.tasks_per_node, request.gpus), [], []
    for node in nodes:
        request.tasks_per_node, request.gpus = earlier
        for entry in filter(lambda entry: "=" in entry, node):
            _ask_within(request, entry, where)
        sizes.append((request.tasks_per_node, request.gpus))
        properties += [entry for entry in node[1:] if "=" not in entry]
    request.tasks_per_node, request.gpus = map(max, zip(*sizes, strict=True))
    _warn_if_unlike(request, sizes, where)
    if len(hosts) == len(nodes):
        request.conditions["host"] = placing.is_among(hosts)
    elif hosts:
        raise InputError("only some of the nodes are named", fix="name all of them, or none")
    if properties:
        placing.wish_for_features(request, "&".join(dict.fromkeys(properties)))


def _warn_if_unlike(request: Request, sizes: Sequence[tuple[int, ...]], where: str) -> None:
    if len(set(sizes)) > 1:
        request.warn("a job's nodes are alike, so each gets the most that any asks for", where)


def _ask_within(request: Request, entry: str, where: str) -> None:
    if entry.lower().startswith(("select=", "nodes=")):
        raise InputError(f"{shown(entry)} cannot stand inside another request for nodes")
    _ask(request, entry, where)


def _ignore(request: Request, name: str, known: Sequence[str], where: str) -> None:
    """Sites invent their own, so only a name that is nearly one of ours is taken for a slip."""
    if name not in known and len(name) > 3 and (close := suggestion(name, known)):
        if sorted(name) == sorted(meant := close.split()[-1][:-1]) or _differs_by_one(name, meant):
            raise InputError(f"there is no {shown(name)}", fix=close)
        request.warn(f"{shown(name)} is for a site's own PBS, and is ignored; {close}", where)
    else:
        request.warn(f"{shown(name)} is for a site's own PBS, and is ignored", where)


def _differs_by_one(name: str, meant: str) -> bool:
    return any(meant[:place] + meant[place + 1 :] == name for place in range(len(meant)))


def _size(text: str, unit: int) -> int:
    """A bare number is bytes, and a word has eight."""
    if match := re.fullmatch(r"([0-9]{1,15})([kmgtp]?)w", text.lower()):
        text = f"{int(match[1]) * 8}{match[2]}"
    return parse_size(f"{text[:100]}b" if text.isdigit() else text[:100], unit=unit)


def _duration(text: str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,9}(?::[0-9]{1,9}){0,3})(\.[0-9]+)?", text)):
        raise InputError(f"{shown(text)} is not a time", fix="write HH:MM:SS, or seconds")
    fields = zip(reversed(match[1].split(":")), (1, 60, 3_600, 86_400), strict=False)
    return values.time_limit(sum(int(field) * unit for field, unit in fields))


def _moment(text: str) -> int:
    """[[[[CC]YY]MM]DD]hhmm[.SS]. What is left out is the next that fits."""
    bad = InputError(f"{shown(text)} is not a date", fix="write [[[[CC]YY]MM]DD]hhmm[.SS]")
    if not (
        match := re.fullmatch(r"((?:[0-9]{2}){0,4})([0-9]{2})([0-9]{2})(?:\.([0-9]{2}))?", text)
    ):
        raise bad
    date, now = match[1], datetime.now().replace(microsecond=0)
    try:
        clock = time(int(match[2]), int(match[3]), int(match[4] or 0))
        if len(date) > 4:
            day = datetime.strptime(date if len(date) == 8 else f"20{date}", "%Y%m%d")
            return parse_moment(datetime.combine(day, clock), 0)
        days = (datetime.combine(now + timedelta(days), clock) for days in range(4 * 366))
        return int(next(d for d in days if d >= now and f"{d:%m%d}".endswith(date)).timestamp())
    except (ValueError, OverflowError, StopIteration):
        raise bad from None
