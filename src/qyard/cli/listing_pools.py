"""qs pools: those among which `qs submit --broker` chooses."""

from qyard.cli import logging_in, tables
from qyard.cli.program import Parser, say
from qyard.client import known_pools
from qyard.client.brokering import candidates
from qyard.client.brokering.asking import ask_all
from qyard.client.brokering.candidates import Candidate
from qyard.client.connection import Json
from qyard.model.appraisals import Appraisal
from qyard.model.errors import InputError, QyardError, RefusedError, suggestion

_FORMS = {"name": "qs pools name POOL NAME", "forget": "qs pools forget POOL"}


def pools(words: list[str]) -> int:
    parser = Parser(
        "qs pools",
        "List your pools, among which qs submit --broker chooses; give one a name; or forget one.",
        "[--json]\n       " + "\n       ".join(_FORMS.values()),
        "qs pools name head.example.org campus",
    )
    parser.add_argument("words", nargs="*", metavar="name | forget")
    parser.add_argument("--json", action="store_true")
    arguments = parser.read(words)
    match arguments.words:
        case []:
            _list(as_json=arguments.json)
        case ["name", pool, name]:
            known_pools.give_name(name, place := candidates.existing(pool).place)
            say(f"qs: {name} now stands for {place}")
        case ["forget", pool]:
            _forget(candidates.place_of(pool))
        case [word, *_]:
            fix = _FORMS.get(word) or suggestion(word, _FORMS) or "see qs pools --help"
            raise InputError(f"qs pools cannot {' '.join(arguments.words)[:200]}", fix=fix)
    return 0


def _list(*, as_json: bool) -> None:
    ads = [_ad(pool, answer) for pool, answer in ask_all(candidates.known()).items()]
    if as_json:
        tables.print_json(ads)
    elif ads:
        header = ["NAME", "PLACE", "NODES", "FREE CPUS", "WAITING", "PROBLEM"]
        tables.print_table(header, map(_row, ads))
    else:
        say("qs: you have no pools yet; qs login or qs pool start gives you one")


def _ad(pool: Candidate, answer: Appraisal | QyardError) -> Json:
    ad = {"Name": pool.name, "Place": pool.place}
    if isinstance(answer, QyardError):
        return ad | {"Problem": answer.cause}
    figures = {"Nodes": answer.nodes, "Cpus": answer.slots, "FreeCpus": answer.free}
    return ad | figures | {"IdleJobs": answer.waiting}


def _row(ad: Json) -> list[str]:
    if "Problem" in ad:
        return [ad["Name"], ad["Place"], "-", "-", "-", ad["Problem"]]
    cpus = f"{ad['FreeCpus']}/{ad['Cpus']}"
    return [ad["Name"], ad["Place"], str(ad["Nodes"]), cpus, str(ad["IdleJobs"]), ""]


def _forget(place: str) -> None:
    """Its names and its login. A directory or a token's file stays where it is."""
    names, is_login = known_pools.take_names(place), place in known_pools.login_names()
    if is_login:
        logging_in.revoke(known_pools.forget_login_at(place))
    elif not names:
        raise RefusedError(f"you have neither a login nor a name for {place}", fix="see qs pools")
    say(f"qs: forgot {', '.join(names + [place] * is_login)}")
