"""Seeded random expressions, rich in the operands at which implementations part ways."""

INTEGERS = ["0", "1", "2", "3", "7", "-1", "-2", "-7", "63", "64", "65", "1000"]
HUGE = ["9223372036854775807", "-9223372036854775808", "9007199254740993", "4294967296"]
REALS = ["0.0", "-0.0", "2.5", "-2.5", ".5", "3.0", "1e308", "-1e308", "1e-9", 'real("NaN")']
WORDS = ["", "a", "A", "b", "é", "É", "_", "a,b", "b, A ,c", " a  b ", "a,,b;c", ",", ";", " "]
NUMERALS = ["1", "-3,-1", "1 2.5", "4x", "0x1p4", "1.01", "1.10", "1.9", "1.0010", "007", "true"]
STRINGS = [f'"{text}"' for text in [*WORDS, *NUMERALS, r"a\tb\n", r"q\"\\"]]
OTHERS = ["true", "false", "undefined", "error", "{}", "{1, 2.5}", '{"a", undefined}', "[a = 4]"]
NAMES = ["a", "B", "s", "l", "n", "u", "loop", "missing", "theirs", "both", "back"]
BINARY = "|| && || && | ^ & == != =?= =!= is isnt < <= > >= << >> >>> + - * / % + - * / ?:"

MY = """[a = 1; b = 2.5; s = "mine"; l = {a, theirs, [a = 9]}; u = undefined; loop = loop ?: 5;
         n = [a = 5; b = a + parent.a; s = TARGET.s; u = theirs]; both = a + TARGET.a]"""
TARGET = """[a = 10; s = "theirs"; theirs = a + b; l = {a, s}; u = 3; back = TARGET.both;
             n = [b = a]; both = back]"""

# One letter for each argument: number, integer, string, list, pattern, template, options.
SIGNATURES = {
    "isUndefined isError isString isInteger isReal isBoolean isList isClassAd": ["n"],
    "int real string bool floor ceiling round size toUpper toLower": ["n", "s", "l"],
    "pow quantize": ["nn", "ii", "nl"],
    "ifThenElse": ["nns"],
    "strcat join": ["ss", "sl", "l", "snss"],
    "substr": ["si", "sii"],
    "split stringListSize stringListSum stringListAvg stringListMin stringListMax": ["s", "ss"],
    "strcmp stricmp versioncmp versionLT versionLE versionGT versionGE versionEQ": ["ss"],
    "version_in_range": ["sss"],
    "member identicalMember": ["nl", "sl"],
    "sum avg min max": ["l"],
    "stringListMember stringListIMember stringListsIntersect": ["ss", "sss"],
    "stringListSubsetMatch stringListISubsetMatch": ["ss", "sss"],
    "regexp": ["ps", "pso"],
    "regexpMember": ["pl", "plo"],
    "stringList_regexpMember": ["ps", "psso"],
    "regexps replace replaceAll": ["pst", "psto"],
}
CALLS = [(name, shapes) for names, shapes in SIGNATURES.items() for name in names.split()]
ARGUMENTS = {
    "n": INTEGERS + REALS + HUGE + ["true"],
    "i": INTEGERS,
    "s": STRINGS,
    "p": ['"a"', '"^(a)|(b)"', r'"(\\d+)\\.?"', '"[[:alpha:]]$"', '"("', '"a b"', '"."'],
    "t": ['"X"', r'"<\\0>"', r'"\\1"', r'"\\2\\q"', '""'],
    "o": ['""', '"i"', '"I"', '"x"', '"f"', '"g"', '"fgms"'],
}


def atom(rng):
    return rng.choice(rng.choice([INTEGERS, INTEGERS, HUGE, REALS, STRINGS, OTHERS, OTHERS[:3]]))


def reference(rng):
    prefix = rng.choice(["", "", "", "MY.", "TARGET.", "n.", "TARGET.n.", ".", "l."])
    return prefix + rng.choice(NAMES) + rng.choice(["", "", "", "", "[0]", "[1]", '["a"]', ".a"])


def operators(rng, depth=3):
    """Parentheses are left to chance, so that precedence is under test too."""
    if depth == 0 or rng.random() < 0.2:
        return reference(rng) if rng.random() < 0.3 else atom(rng)
    first, second, third = (operators(rng, depth - 1) for _ in range(3))
    text = rng.choices(
        [
            f"{first} {rng.choice(BINARY.split())} {second}",
            rng.choice(["-", "- ", "+", "!", "~"]) + first,
            f"{first} ? {second} : {third}",
            f"{{{first}, {second}}}[{rng.choice(['0', '1', third])}]",
            f"[a = {first}; x = {second}].x",
        ],
        weights=[14, 2, 2, 1, 1],
    )[0]
    return f"({text})" if rng.random() < 0.5 else text


def argument(rng, kind):
    if rng.random() < 0.12:
        return atom(rng)
    if kind == "l":
        item_kind = rng.choice("nis")
        return "{" + ", ".join(argument(rng, item_kind) for _ in range(rng.randrange(4))) + "}"
    return rng.choice(ARGUMENTS[kind])


def call(rng):
    name, shapes = rng.choice(CALLS)
    return f"{name}({', '.join(argument(rng, kind) for kind in rng.choice(shapes))})"
