"""qs: submit jobs and look after them."""

from importlib import import_module

from qyard.cli import program

# By command: the module that has its function, which is loaded only when it is wanted.
_COMMANDS = {
    "run": ("running", "run a command on the pool, in the foreground"),
    "exec": ("executing", "run a command inside a running job"),
    "submit": ("submitting", "queue a command, a submit file or a batch script"),
    "wait": ("waiting", "wait until jobs end"),
    "jobs": ("listing_jobs", "list jobs"),
    "top": ("top", "watch the pool and your jobs"),
    "status": ("waiting", "say in one word how jobs stand"),
    "logs": ("logs", "show a job's output"),
    "fetch": ("fetching", "bring the outputs of jobs that ran in a sandbox"),
    "why": ("explaining", "say why a job waits or has failed"),
    "cancel": ("acting", "end jobs for good"),
    "hold": ("acting", "keep jobs from running"),
    "release": ("acting", "let held jobs run"),
    "retry": ("acting", "run failed jobs again"),
    "suspend": ("acting", "stop running jobs where they are"),
    "resume": ("acting", "let suspended jobs go on"),
    "edit": ("acting", "change jobs' requests and attributes"),
    "web": ("web", "watch the pool in a browser"),
    "shares": ("explaining", "list users' fair shares"),
    "usage": ("usage", "sum up what jobs have had, and suggest better requests"),
    "nodes": ("listing_nodes", "list the pool's nodes"),
    "sites": ("sites", "list the sites beneath the pool, and what they publish"),
    "pilots": ("pilots", "draw on Slurm, HTCondor, PBS or Kubernetes when jobs wait"),
    "eval": ("evaluating", "evaluate a ClassAd expression"),
    "compat-path": ("compat_path", "print the directory of sbatch and other look-alikes"),
    "pool": ("personal_pool", "start, stop or inspect the personal pool"),
    "pools": ("listing_pools", "list or name the pools among which --broker chooses"),
    "login": ("logging_in", "use a pool on another host from now on"),
    "logout": ("logging_in", "end the last login"),
    "whoami": ("logging_in", "say which pool is used, and who you are to it"),
    "completion": ("completing", "print what a shell needs to complete these commands"),
}
_EXAMPLE = "qs submit --array 1-100 --wait -- echo {}"


def dispatch(words: list[str]) -> int:
    pool, words = program.split_pool(words)
    summaries = {name: summary for name, (_, summary) in _COMMANDS.items()}
    name = program.choose("qs", summaries, words, "Submit jobs to a qyard pool.", _EXAMPLE)
    module = import_module(f"qyard.cli.{_COMMANDS[name][0]}")
    return int(getattr(module, name.replace("-", "_"))([*pool, *words[1:]]))


def main() -> None:
    program.run("qs", dispatch)


if __name__ == "__main__":
    main()
