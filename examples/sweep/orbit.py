#!/usr/bin/env python3
"""Measures a planet's year by integrating Newton's law. JSON in on stdin, JSON out on stdout."""

import argparse
import json
import math
import sys

SUN_GM = 0.01720209895**2  # In AU^3 per day^2.
STEPS = 500_000


def orbit(axis: float, eccentricity: float, step_days: float) -> tuple[int, float]:
    """Leapfrog from perihelion. Gives the whole orbits made, and the day that the last ended."""
    x, y = axis * (1 - eccentricity), 0.0
    vx, vy = -SUN_GM / x**2 * step_days / 2, math.sqrt(SUN_GM * (1 + eccentricity) / x)
    orbits, day = 0, 0.0
    for step in range(STEPS):
        old_y = y
        x += vx * step_days
        y += vy * step_days
        if old_y < 0 <= y:
            orbits, day = orbits + 1, (step + old_y / (old_y - y)) * step_days
        kick = -SUN_GM * step_days / (x * x + y * y) ** 1.5
        vx += kick * x
        vy += kick * y
    return orbits, day


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--refine", type=int, default=0, help="how often to halve the time step")
    refine = parser.parse_args().refine
    planet = json.load(sys.stdin)
    axis = planet["semi_major_axis_au"]
    kepler_days = 2 * math.pi * math.sqrt(axis**3 / SUN_GM)
    steps_per_orbit = 500 << refine
    orbits, day = orbit(axis, planet["eccentricity"], kepler_days / steps_per_orbit)
    result = {
        "planet": planet["name"],
        "steps_per_orbit": steps_per_orbit,
        "year_days": day / orbits,
        "kepler_days": kepler_days,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
