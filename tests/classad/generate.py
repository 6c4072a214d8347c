"""Seeded random expressions, rich in the operands at which implementations part ways."""


def quoted(*texts):
    return ['"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"' for text in texts]


INTEGERS = ["0", "1", "2", "3", "7", "-1", "-2", "-7", "63", "64", "65", "1000"]
HUGE = ["9223372036854775807", "-9223372036854775808", "9007199254740993", "4294967296"]
REALS = ["0.0", "-0.0", "2.5", "-2.5", ".5", "3.0", "1e308", "-1e308", "1e-9", 'real("NaN")']
WORDS = ["", "a", "A", "b", "é", "É", "_", "a,b", "b, A ,c", " a  b ", "a,,b;c", ",", ";", " "]
NUMERALS = ["1", "-3,-1", "1 2.5", "4x", "0x1p4", "1.01", "1.10", "1.9", "1.0010", "007", "true"]
STRINGS = [f'"{text}"' for text in [*WORDS, *NUMERALS, r"a\tb\n", r"q\"\\", "u@h", "a@b@c"]]
OTHERS = ["true", "false", "undefined", "error", "{}", "{1, 2.5}", '{"a", undefined}', "[a = 4]"]
SECONDS = ["0", "59", "-61", "3600", "93784", "-93784.5", "1700000000", "1709212455", "4000000000"]
MOMENTS = ["absTime(0, 0)", "absTime(1700000000, -3600)", 'absTime("2024-02-29T13:14:15+02:00")']
DURATIONS = ["relTime(0)", "relTime(90)", "relTime(-1.5)", 'relTime("1+02:03:04.25")']
TIMES = [*MOMENTS, *DURATIONS, "absTime(1700000000)", 'split("a b")']
NAMES = ["a", "B", "s", "l", "n", "u", "loop", "missing", "theirs", "both", "back", "gs", "want"]
BINARY = "|| && || && | ^ & == != =?= =!= is isnt < <= > >= << >> >>> + - * / % + - * / ?:"

MY = """[a = 1; b = 2.5; s = "mine"; l = {a, theirs, [a = 9]}; u = undefined; loop = loop ?: 5;
         n = [a = 5; b = a + parent.a; s = TARGET.s; u = theirs]; both = a + TARGET.a;
         gs = {[m = 4; a = 2], [m = 9; s = theirs], 3}; want = m > a + 4 || -Zed.x is Longer]"""
TARGET = """[a = 10; s = "theirs"; theirs = a + b; l = {a, s}; u = 3; back = TARGET.both;
             n = [b = a]; both = back; gs = {[m = 40], [m = b]}]"""

# One letter for each argument. See `argument`.
SIGNATURES = {
    "isUndefined isError isString isInteger isReal isBoolean isList isClassAd debug": ["n", "s"],
    "int real string bool floor ceil ceiling round size toUpper toLower": ["n", "s", "l", "T"],
    "pow quantize": ["nn", "ii", "nl"],
    "ifThenElse": ["nns"],
    "strcat join": ["ss", "sl", "l", "snss", ""],
    "substr": ["si", "sii"],
    "split stringListSize stringListSum stringListAvg stringListMin stringListMax": ["s", "ss"],
    "strcmp stricmp versioncmp versionLT versionLE versionGT versionGE versionEQ": ["ss"],
    "version_in_range": ["sss"],
    "member identicalMember": ["nl", "sl"],
    "sum avg min max": ["l"],
    "anyCompare allCompare": ["cln", "cls"],
    "stringListMember stringListIMember stringListsIntersect": ["ss", "sss"],
    "stringListSubsetMatch stringListISubsetMatch": ["ss", "sss"],
    "regexp": ["ps", "pso"],
    "regexpMember": ["pl", "plo"],
    "stringList_regexpMember": ["ps", "psso"],
    "regexps replace replaceAll": ["pst", "psto"],
    "isAbsTime isRelTime getYear getMonth getDayOfYear getDayOfMonth getDayOfWeek": ["T"],
    "getDays getHours getMinutes getSeconds": ["T"],
    "splitTime interval": ["T", "S"],
    "absTime": ["S", "Si", "ST", "T", "M"],
    "relTime": ["S", "T", "D"],
    "formatTime": ["T", "S", "Sf", "Tf"],
    "splitUserName splitSlotName": ["s"],
    "argsToList": ["a", "ai"],
    "listToArgs": ["A", "Ai"],
    "envV1ToV2": ["a"],
    "mergeEnvironment": ["", "a", "aa"],
    "userHome": ["s", "ss"],
    "userMap": ["ss", "sss", "sssn"],
    "eval": ["e", "n", "s"],
    "unparse": ["r"],
    "unresolved": ["r", "rp"],
    "evalInEachContext countMatches": ["xg"],
}
CALLS = [(name, shapes) for names, shapes in SIGNATURES.items() for name in names.split()]
INDIRECT = ["m", "want", "MY.want", "TARGET.theirs", "a", "theirs", "n.b"]
ARGUMENTS = {
    "n": INTEGERS + REALS + HUGE + ["true"],
    "i": INTEGERS,
    "s": STRINGS,
    "p": quoted("a", "^(a)|(b)", r"(\d+)\.?", "[[:alpha:]]$", "(", "a b", ".", "a*", "|b", "^"),
    "t": quoted("X", r"<\0>", r"\1", r"\2\q", ""),
    "o": quoted("", "i", "I", "x", "f", "g", "fgms"),
    "c": quoted("<", "<=", "==", "!=", ">", ">=", "is", "isnt", "=?=", "IS"),
    "T": TIMES,
    "S": SECONDS,
    "g": ["gs", "TARGET.gs", "{[m = 1], [m = 7; a = 0]}", "{n, u}", "missing"],
    "x": ["m > a + 4", "m * 2", "(m)", "(theirs)", "TARGET.a + m", "MY.m + 0", *INDIRECT],
}
# These arguments are strings, put together from pieces.
PIECES = {
    "a": ["A=1", "B=x y", "A=", "=", "'", "''", " ", " ", ";", "|", "c", "$$(x)", "\t"],
    "D": [*"0123456789:::+dhms -.", "12", "30"],
    "M": ["2024", "1999", "-02", "-13", "-29", "T", " ", "13", ":14", ":5", "Z", "+02:00", "-0530"],
    "f": [
        *(f"%{c}" for c in "aAbBcCdDeFgGhHIjklmMnpPrRsStTuUVwWxXyYzZ%q"),
        " ",
        "%-d",
        "%^a",
        "%_m",
    ],
}
PATTERN_PIECES = r"""
    a a b b A 1 . . ^ $ | | * + ? *? ++ {2} {1,2} {,2} {2,} { } - \x20 \n \d \w \W \s \b \B \h \R
    \N \A \z \Z \K \Qa.\E \x41 \x{61} \101 \1 \g{-1} \k<n> \i \. \e (a) (b|) (?:ab) ( ) (?<n>a)
    (?i) (?-i) (?i:a) (?s) (?m) (?x) (?U) (?=a) (?!b) (?<=a) (?<!b+) (?>a*) (?#c) (?|(a)|(b))
    (b)(?-1) [ab] [^a] [a-c] []a] [\d-] [\w.-] [[:upper:]] [[:lower:]] [[:^alpha:]] [:alpha:] [b-a]
    [ ] {e<=1}"""


def atom(rng):
    kinds = [INTEGERS, INTEGERS, HUGE, REALS, STRINGS, OTHERS, OTHERS[:3], TIMES]
    return rng.choice(rng.choice(kinds))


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


def time_arithmetic(rng):
    left, right = (rng.choice(rng.choice([TIMES, TIMES, INTEGERS, REALS[:6]])) for _ in range(2))
    return f"{left} {rng.choice(BINARY.split())} {right}"


def argument(rng, kind):
    if rng.random() < 0.12:
        return atom(rng)
    if kind in "lA":
        item_kind = rng.choice("nis") if kind == "l" else "a"
        return "{" + ", ".join(argument(rng, item_kind) for _ in range(rng.randrange(4))) + "}"
    if kind in PIECES:
        return quoted("".join(rng.choices(PIECES[kind], k=rng.randrange(7))))[0]
    if kind == "e":
        return quoted(operators(rng, 1))[0]
    return reference(rng) if kind == "r" else rng.choice(ARGUMENTS[kind])


def call(rng):
    name, shapes = rng.choice(CALLS)
    shape = rng.choice(shapes)
    if rng.random() < 0.05:
        shape = rng.choice([shape[:-1] or shape, shape + "n"])
    arguments = [argument(rng, kind) for kind in shape]
    if name in ("splitTime", "formatTime") and arguments[0] in HUGE:
        return call(rng)  # Beyond its calendar, HTCondor shows uninitialised memory.
    if shape.startswith("xg") and arguments[1].startswith("split"):
        return call(rng)  # HTCondor reads freed memory, and crashes.
    return f"{name}({', '.join(arguments)})"


def pattern_call(rng):
    pattern = "".join(rng.choices(PATTERN_PIECES.split(), k=rng.randrange(1, 5)))
    text = '"' + "".join(rng.choices([*"aaabbA1 .-{", r"\n"], k=rng.randrange(7))) + '"'
    name, options = rng.choice(["replace", "replaceAll"]), rng.choice(["", "", "i", "m", "sx"])
    return f'{name}({quoted(pattern)[0]}, {text}, "<\\\\0>", "{options}")'
