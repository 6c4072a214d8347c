"""Seeded nonsense that mostly has the right shape, since the wrong one is refused at once."""

import copy
import os
from functools import cache
from random import Random

import msgspec
from msgspec import inspect

SCALE = int(os.environ.get("QYARD_FUZZ", "1"))  # So many times as long.
SEED = int(os.environ.get("QYARD_FUZZ_SEED", "0"))

EDGES = [n + d for n in (1 << 31, 1 << 44, 1 << 50, 1 << 60, 1 << 62, 1 << 63) for d in (-1, 0)]
INTEGERS = [0, 0, 1, 1, 2, 3, 9, 255, 1_000, -1, -2, -(1 << 63), (1 << 64) - 1, *EDGES]
FLOATS = [0.0, -0.0, 0.001, 0.5, -1.0, 1e18, 1e308, 5e-324, float("inf"), float("nan")]
VALUES = ["true", "false", "undefined", "error", "-1", "0", "1.5", '"x"', '""', "{}", "{1, {2}}"]
VALUES += ["[]", "[a = a]", "1e308 * 10", 'real("NaN")', "9223372036854775807", "time()", "1 / 0"]
VALUES += ["-9223372036854775807", "TARGET.Cpus", "MY.Rank", "TARGET[Owner]", "absTime(1e18)"]
VALUES += ['{[Id = "a"], 3}', "ProcId", "CurrentTime > 1e18", "relTime(1e300)", '"\\377"']
WORDS = [
    "",
    "",
    "a",
    "A",
    " ",
    "\0",
    "\n",
    "é",
    "\U0010ff80",
    "\u0130",
    "٣",
    "²",
    "%s{}",
    "a" * 300,
]
WORDS += ["1", "1.0", "2", "-1", "1.", ".", "..", "1.0-5", "1/A", "last", "9" * 30, "9" * 5_000]
WORDS += ["cpus", "memory", "gpus", "milligpus", "gpu:a", "localjobs", "proc", "item", "member"]
WORDS += ["0" * 64, "$$(a)", "proc*9+1:9", "(" * 300, "[", "a=b", "1.99999999999999999999", *VALUES]
NAMES = ["Requirements", "Rank", "Name", "Cpus", "Memory", "CacheSize", "OwnCpus", "RankPreempts"]
NAMES += ["Suspend", "Evict", "AvailableGPUs", "FileSystemDomain", "Sites", "Site", "Machine"]
NAMES += ["PeriodicHold", "PeriodicRemove", "PeriodicRelease", "OnExitHold", "OnExitRemove"]
NAMES += ["ConcurrencyLimits", "AccountingGroup", "RequireGPUs", "WithheldAttributes", "Owner"]
NAMES += ["DeferralTime", "CronMinute", "JobBatchName", "UpstreamPools", "TimerRemove", "KillSig"]

_info = cache(inspect.type_info)


class Nonsense(Random):
    def __init__(self, seed, *, is_json=False, spared=(), names=NAMES):
        super().__init__(f"{SEED}.{seed}")
        self.numbers, self.words = [1], ["a"]  # That mean something to the peer.
        self._is_json, self._spared, self._names = is_json, set(spared), names

    def spoil(self, value, kind=None):
        """A copy as plain data, with a few of its fields, set or not, made up afresh."""
        info = _info(kind or type(value))
        plain = copy.deepcopy(msgspec.to_builtins(value, builtin_types=(bytes,)))
        for _ in range(self.choice([1, 1, 1, 2, 3])):
            plain = self._spoil(plain, info)
        return plain

    def invent(self, kind):
        return self._invent(_info(kind), 0)

    def ad(self):
        chosen = self.sample(self._names, self.randrange(5))
        pairs = {"Requirements": "true", "FileSystemDomain": '"here"'} | {
            name: self.choice(VALUES) for name in chosen
        }
        return "[" + "; ".join(f"{name} = {value}" for name, value in pairs.items()) + "]"

    def garble(self, data, pieces=()):
        data = bytearray(data)
        for _ in range(self.choice([1, 1, 2, 5])):
            at, other = self.randrange(len(data) + 1), self.randrange(len(data) + 1)
            new = [
                b"",
                self.randbytes(1),
                data[other : other + 20],
                *self.sample(pieces, bool(pieces)),
            ]
            data[at : at + self.choice([0, 1, 1, 4, 10**6])] = self.choice(new)
        return bytes(data)

    def _spoil(self, value, info):
        for option in getattr(info, "types", ()):
            if isinstance(option, inspect.StructType | inspect.VarTupleType) and value:
                return self._spoil(value, option)
        if isinstance(info, inspect.StructType) and isinstance(value, dict | list | tuple):
            if not (fields := [one for one in info.fields if one.name not in self._spared]):
                return value
            field = self.choice(fields)
            if not info.array_like and isinstance(value, dict):
                if value and self.random() < 0.4:  # Down, towards the many fields of a job.
                    field = max(fields, key=lambda one: len(repr(value.get(one.name))))
                return value | {field.name: self._spoil_field(value.get(field.name), field)}
            value, place = list(value), info.fields.index(field) + (info.tag is not None)
            if place < len(value):
                value[place] = self._spoil_field(value[place], field)
            return value
        is_filled = isinstance(value, list | tuple) and value
        if isinstance(info, inspect.VarTupleType) and is_filled and self.random() < 0.8:
            value, place = list(value), self.randrange(len(value))
            value[place] = self._spoil(value[place], info.item_type)
            return value
        if isinstance(info, inspect.DictType) and isinstance(value, dict) and self.random() < 0.8:
            return value | self._invent(info, 0, shapely=True)
        return self._invent(info, 0)

    def _spoil_field(self, value, field):
        if field.name in ("ad", "readings", "shape_ad") and self.random() < 0.9:
            return self.ad()
        if field.name in ("attrs", "attributes") and self.random() < 0.9:
            return {name: self.choice(VALUES) for name in self.sample(self._names, 2)}
        return self._spoil(value, field.type)

    def _invent(self, info, depth, shapely=False):
        def inner(one):
            return self._invent(one, depth + 1)

        size = self.choice([0, 1, 1, 2, 3]) * (depth < 5)
        if self.random() < 0.02 and not shapely:
            return self.choice([None, True, -1, 1.5, "a", [], [[]], {}, {"a": 1}])
        match info:
            case inspect.Metadata():
                return inner(info.type)
            case inspect.UnionType():
                return inner(self.choice(info.types))
            case inspect.BoolType():
                return self.random() < 0.5
            case inspect.IntType():
                vast = [10**30, -(10**30), 10**400] * self._is_json
                return self.choice(self.numbers if self.random() < 0.4 else INTEGERS + vast)
            case inspect.FloatType():
                return self.choice(FLOATS)
            case inspect.StrType() if info.pattern:
                return "0" * 64
            case inspect.StrType():
                return self.choice(self.words if self.random() < 0.3 else WORDS)
            case inspect.DateType():
                return self.choice(["0001-01-01", "1970-01-01", "2030-02-30", "9999-12-31"])
            case inspect.BytesType():
                return "" if self._is_json else self.randbytes(size)
            case inspect.EnumType():
                return self.choice([*(one.value for one in info.cls), 99, "later"])
            case inspect.LiteralType():
                return self.choice([*info.values, *info.values, "later"])
            case inspect.TupleType():
                return [*map(inner, info.item_types)]
            case inspect.CollectionType():
                return [inner(info.item_type) for _ in range(size)]
            case inspect.DictType():
                keys = (self._invent(info.key_type, depth, shapely=True) for _ in range(size))
                return {key: inner(info.value_type) for key in keys}
            case inspect.StructType() if info.array_like:
                values = [None if f.name in self._spared else inner(f.type) for f in info.fields]
                return [info.tag] * (info.tag is not None) + values
            case inspect.StructType():
                wanted = (f for f in info.fields if f.required or self.random() < 0.2)
                return {f.encode_name: inner(f.type) for f in wanted if f.name not in self._spared}
            case inspect.AnyType():
                return self.choice([*INTEGERS, *WORDS, None, [], {}])
        return None
