"""The ClassAd library beside HTCondor's classad2, on corpora that are grown from real ads."""

import gc
import importlib
import json
import os
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from random import Random

import psutil

from qyard import classad

DATA = Path(os.environ.get("QYARD_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
GENERATOR = DATA / "classad" / "make_ad_corpus.py"
CONSTRAINTS = {
    "jobs": 'JobStatus == 1 && RequestMemory > 1024 && regexp("^a", Owner) || PeriodicRemove',
    "slots": 'Cpus >= 4 && OpSys == "LINUX" && (Requirements ?: true)',
}
ROUNDS = 3
SAMPLED_JOBS = 25


def _oracle():
    importlib.import_module("htcondor2")  # It adds the string-list functions.
    return importlib.import_module("classad2")


def _corpus(directory: Path, *words: str) -> Path:
    if not GENERATOR.exists():
        sys.exit(f"this benchmark needs {GENERATOR}; set QYARD_TEST_DATA")
    path = directory / f"{words[0]}.ads"
    with path.open("w") as file:
        subprocess.run([sys.executable, GENERATOR, *words], stdout=file, check=True)
    return path


def _load(library: str, path: Path) -> list:
    with path.open() as file:
        if library == "qyard":
            return list(classad.parse_ads(file))
        return list(_oracle().parseAds(file, _oracle().ParserType.Old))


def _measure_loading(library: str, path: Path) -> None:
    """Runs in a process of its own, where all growth is the ads'."""
    text = CONSTRAINTS[path.stem]
    constraint = classad.parse_expr(text) if library == "qyard" else _oracle().ExprTree(text)
    process = psutil.Process()
    before, began = process.memory_info().rss, time.process_time()
    ads = _load(library, path)
    seconds = time.process_time() - began
    gc.collect()
    loaded = process.memory_info().rss - before
    if library == "qyard":
        count = sum(classad.evaluate(constraint, ad) is True for ad in ads)
    else:
        count = sum(constraint.eval(ad) is True for ad in ads)
    print(json.dumps([seconds, loaded, process.memory_info().rss - before, len(ads), count]))


def loading(directory: Path) -> None:
    """Memory growth over the size of the text, and CPU time to load it"""
    for words in (("jobs", "6800"), ("slots", "1000")):
        path = _corpus(directory, *words)
        size, runs = path.stat().st_size, {"qyard": [], "classad2": []}
        for _ in range(ROUNDS):
            for library, results in runs.items():
                command = [sys.executable, "-m", __name__, library, path]
                results.append(json.loads(subprocess.check_output(command)))
        best = {library: min(results) for library, results in runs.items()}
        if best["qyard"][3:] != best["classad2"][3:]:
            raise RuntimeError(f"the libraries disagree: {best}")
        print(f"  {' '.join(words)}, {size / 1e6:.1f} MB")
        for library, (seconds, loaded, used, *_) in best.items():
            memory = f"memory {loaded / size:.2f}, after a constraint {used / size:.2f}"
            print(f"    {library:<9} {seconds:6.2f} s, {memory}")
        print(f"    time, qyard / classad2: {best['qyard'][0] / best['classad2'][0]:.2f}")


def matching(directory: Path) -> None:
    """5,000 idle jobs in 50 shapes against 1,000 slots"""
    paths = (
        _corpus(directory, "idle", "5000", "--shapes", "50"),
        _corpus(directory, "slots", "1000"),
    )
    jobs, slots = (_load("qyard", path) for path in paths)
    their_jobs, their_slots = (_load("classad2", path) for path in paths)
    rng, ours, theirs = Random(1), [], []
    for _ in range(ROUNDS):
        began = time.process_time()
        found = classad.match(jobs, slots)
        ours.append(time.process_time() - began)
        pairs = list(product(rng.sample(range(len(jobs)), SAMPLED_JOBS), range(len(slots))))
        began = time.process_time()
        expected = [their_jobs[job].symmetricMatch(their_slots[slot]) for job, slot in pairs]
        theirs.append((time.process_time() - began) / SAMPLED_JOBS * len(jobs))
        if expected != [slot in found[job] for job, slot in pairs]:
            raise RuntimeError("the libraries disagree")
    print(f"  qyard     {min(ours):7.2f} s (first round {ours[0]:.2f}), with ranking")
    print(f"  classad2  {min(theirs):7.2f} s, from {len(pairs):,} pairs, without ranking")
    print(f"  {sum(map(len, found)):,} matches; classad2 / qyard: {min(theirs) / min(ours):.0f}")


def costly_expressions(_directory: Path) -> None:
    """CPU time until an expression that would run for ever is stopped"""
    from tests.classad.costly import COSTLY

    classad.evaluate('regexp("a", "a")')
    results = []
    for name, make in COSTLY.items():
        text, ad = make()
        expr, memo = classad.parse_expr(text), classad.Memo()
        gc.collect()
        began = time.process_time()
        trace = memo.trace(expr, ad, None, now=0)
        results.append((time.process_time() - began, trace.steps, name))
    for seconds, steps, name in sorted(results):
        print(f"  {name:<28} {seconds * 1e3:6.1f} ms {seconds * 1e9 / steps:6.0f} ns a step")


if __name__ == "__main__":
    _measure_loading(sys.argv[1], Path(sys.argv[2]))
