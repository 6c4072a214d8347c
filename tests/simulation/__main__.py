"""Runs light seeds, and prints those that fail."""

import argparse
import gc
import logging
import sys
import time
import traceback
from pathlib import Path
from random import Random

from tests.simulation.weather import light
from tests.simulation.world import World

NOTE_EVERY = 100


def main():
    parser = argparse.ArgumentParser("python -m tests.simulation", description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int, nargs="?", help="without it, one seed with its traceback")
    parser.add_argument("--resume", type=Path, metavar="FILE", help="where to note how far it is")
    asked = parser.parse_args()
    logging.disable()
    gc.freeze()
    if asked.last is None:
        print(weather := light(Random(asked.first)))
        World(asked.first, weather).run()
        return 0
    first, failed = asked.first, 0
    if asked.resume and asked.resume.exists():
        first, failed = map(int, asked.resume.read_text().split())
    for seed in range(first, asked.last + 1):
        try:
            World(seed, light(Random(seed))).run()
        except Exception as error:
            failed += 1
            where = traceback.extract_tb(error.__traceback__)[-1]
            print(
                f"seed {seed}: {error!r} ({Path(where.filename).name}:{where.lineno})", flush=True
            )
        if asked.resume and (seed % NOTE_EVERY == 0 or seed == asked.last):
            (fresh := Path(f"{asked.resume}.new")).write_text(f"{seed + 1} {failed}\n")
            fresh.replace(asked.resume)
    print(
        f"seeds {asked.first} to {asked.last}: {failed} failed; {time.process_time():.0f} s of CPU"
    )
    return int(failed > 0)


sys.exit(main())
