#!/usr/bin/env python3
"""The steps of a count of primes: sieve, count FROM TO, check CODE FILE, and total FILE..."""

import math
import sys
from pathlib import Path

LIMIT = 1_000_000
SMALL = Path("small-primes.txt")


def sieve() -> None:
    numbers = range(2, math.isqrt(LIMIT) + 1)
    print(*(n for n in numbers if all(n % d for d in range(2, math.isqrt(n) + 1))))


def count(start: str, stop: str) -> None:
    first, end = max(2, int(start)), int(stop)
    is_prime = bytearray([1]) * (end - first)
    for prime in map(int, SMALL.read_text().split()):
        for multiple in range(max(prime, -(-first // prime)) * prime, end, prime):
            is_prime[multiple - first] = 0
    print(sum(is_prime))


def check(code: str, path: str) -> None:
    if code != "0" or not Path(path).read_text().strip().isdigit():
        sys.exit(f"{path} holds no count")


def total(*paths: str) -> None:
    print(f"{sum(int(Path(path).read_text()) for path in paths):,} primes below {LIMIT:,}")


if __name__ == "__main__":
    {step.__name__: step for step in (sieve, count, check, total)}[sys.argv[1]](*sys.argv[2:])
