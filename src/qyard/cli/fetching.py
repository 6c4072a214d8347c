"""qs fetch."""

from qyard.cli import named_pools, options
from qyard.cli.program import counted, full_id, say
from qyard.cli.tables import visible
from qyard.cli.waiting import tally


def fetch(words: list[str]) -> int:
    parser = options.parser(
        "fetch",
        "Bring the outputs of jobs that have ended: to their places if they were submitted here,\n"
        "and otherwise into the current directory.",
        "ID... [--to DIR] [--done]",
        "qs fetch 12 --to results",
    )
    parser.add_argument("ids", nargs="+", metavar="ID", help="12, 12.3 or last")
    parser.add_argument("--to", metavar="DIR", help="in place of the submit directory")
    parser.add_argument(
        "--done", action="store_true", help="and do not deliver them to the submit host"
    )
    arguments = parser.read(words)
    jobs = files = failures = 0
    for queue, ids in named_pools.each_pool(arguments, arguments.ids):
        for parcel, problem in queue.fetch(ids, arguments.to, is_final=arguments.done):
            if message := problem or parcel["note"]:
                say(f"qs: {full_id(parcel['cluster'])}.{parcel['proc']}: {visible(message)}")
            failures += bool(problem)
            jobs += not problem
            files += 0 if problem else sum(bool(file["digest"]) for file in parcel["files"])
    if jobs:
        say(f"qs: fetched {counted(files, 'file')} of {counted(jobs, 'job')}")
    elif not failures:
        say(f"qs: there are no outputs to fetch: {tally(queue.counts(ids))}")
    return int(bool(failures))
