"""Expressions that must be stopped. Each makes its text and its ad when it is called."""

from qyard.classad import Ad, parse_ad, parse_expr

LONG = 400_000


def ladder(first, rung, count, **others):
    """An ad whose attribute `top` is the rung applied `count` times over."""
    rungs = {f"a{n + 1}": parse_expr(rung.replace("@", f"a{n}")) for n in range(count)}
    return Ad({"a0": first, **rungs, "top": parse_expr(f"a{count}"), **others})


def repeated(text, **attributes):
    """The text, evaluated 2 ** 40 times."""
    return lambda: ("top", ladder(parse_expr(text), "@ is @", 40, **attributes))


def wide(text, **attributes):
    """The same, with little but the text to spend time on."""
    return repeated(" is ".join([f"({text})"] * 20), **attributes)


def pattern(source, text="a"):
    return lambda: ("regexp(p, s)", Ad({"p": source, "s": text}))


def many_patterns(source):
    calls = [f'regexp("{source}{n}", "a")' for n in range(2000)]
    return lambda: (" || ".join(calls), Ad())


def many_expressions():
    texts = {f"a{n}": "+".join([f"x{n}"] * 5000) for n in range(20)}
    return " is ".join(texts), Ad({name: parse_expr(text) for name, text in texts.items()})


COSTLY = {
    "exponential references": lambda: ("top", ladder(1, "@ + @", 60)),
    "not caught by isError": lambda: ("isError(top)", ladder(1, "@ + @", 60)),
    "long reference chain": lambda: ("top", ladder(1, "@", 3000)),
    "much to compile": many_expressions,
    "doubling string": lambda: ("top", ladder("x", 'replaceAll(".+", @, "\\\\0\\\\0")', 60)),
    "wide strcat": lambda: ("strcat(a, a, a)", Ad({"a": "x" * LONG})),
    "wide join": lambda: ("join(a, l)", Ad({"a": "x" * LONG, "l": [1] * 5000})),
    "long searches": lambda: ("member(a, l)", Ad({"a": "x" * LONG, "l": ["y"] * 50_000})),
    "exponential list": lambda: ("top", ladder(1, "{@, @}", 60)),
    "list in itself": lambda: ("l", parse_ad("[l = {l}]")),
    "item of itself": lambda: ("l[0]", parse_ad("[l = {sum(l)}]")),
    "selection from itself": lambda: ("l.x", parse_ad("[l = {l}]")),
    "eval of itself": lambda: ("eval(s)", Ad({"s": "eval(s)"})),
    "context in itself": lambda: ("c", parse_ad("[c = countMatches(c, {[], []})]")),
    "exponential unresolved": lambda: ("unresolved(top)", ladder(1, "@ + @ + x", 40)),
    "huge list printed": lambda: ("string(MY)", Ad({"l": [[1.5] * 500] * 500})),
    "backtracking": pattern("^(a|aa)+$", "a" * 80 + "!"),
    "quadratic search": pattern("(?:a|b)*[cd]", "a" * LONG),
    "lookahead search": pattern("(?=.*[bc])", "a" * LONG),
    "back references": pattern(r"(a*)(a*)\1\2[bc]", "a" * 20_000),
    "unrolled repeats": pattern("((a{999}){999}){999}"),
    "nested repeats": pattern("(" * 40 + "a" + ")+" * 40),
    "long literal": pattern("(?:a)" * 200 + "a" * 1200 + "(a|aa)+[bc]", "a" * 2000),
    "long pattern": pattern("a" * 50_000),
    "many short patterns": many_patterns("b"),
    "many patterns of groups": many_patterns("(?i)(b|[c-e]*)+?" * 8),
    "many patterns of letters": many_patterns("b" * 300),
    "many repeating patterns": many_patterns("(b[cd]){900}"),
    "comparisons of accents": repeated("s == s", s="é" * LONG),
    "comparisons of stray bytes": repeated("s == s", s="a\udcff" * 20_000),
    "long numbers": repeated("real(s)", s="1" * LONG),
    "long versions": repeated("versioncmp(s, t)", s="1" * LONG + "2", t="1" * LONG + "3"),
    "long splits": repeated("size(split(s))", s="a," * 5000),
    "huge split": repeated("size(split(s))", s="a," * LONG),
    "huge string list": repeated("stringListSize(s)", s="a," * LONG),
    "long delimiters": repeated('stringListSize("a", s)', s="ab" * 20_000),
    "string list sums": repeated("stringListSum(s)", s="1.5," * 2000),
    "string list subsets": repeated("stringListISubsetMatch(s, s)", s="a," * 2000),
    "list sums": repeated("max(l) + sum(l)", l=[1.5, 2] * 500),
    "list comparisons": repeated('allCompare("<", l, "z")', l=["a"] * 500),
    "list joins": repeated('join(",", l)', l=[1.5] * 500),
    "selections": repeated("size(l.x)", l=[{"x": 1}] * 500),
    "contexts": repeated("countMatches(x > 0, l)", l=[{"x": 1}] * 500),
    "escapes": repeated("string(l)", l=["é\n" * 2000]),
    "replacements": repeated('replaceAll("a", s, "b")', s="a" * 500),
    "arguments": repeated("listToArgs(argsToList(s))", s="a 'b''c' " * 200),
    "environments": repeated("mergeEnvironment(envV1ToV2(s))", s="a=b c;" * 200),
    "time formats": repeated("formatTime(0, s)", s="%c" * 30),
    "evals": repeated("eval(strcat(random(1000000), s))", s="+a" * 200),
    "unresolved names": repeated('unresolved(e, "z")', e=parse_expr("TARGET.a + b + c.d.e")),
    **{
        f"calls of {text.split('(')[0]}": wide(text)
        for text in [
            'substr("abc", 1, 1)',
            'strcat(1, "a")',
            'join(",", 1, 2)',
            'toUpper("a")',
            'split("a b")',
            'versionGE("1.2", "1.3")',
            'version_in_range("1.2", "1.1", "1.3")',
            'stringListMember("a", "a,b")',
            'stringListsIntersect("a", "a,b")',
            'stringListSum("1")',
            'regexp("a", "a")',
            'regexps("a", "a", "b")',
            "member(1, {1})",
            "max({1})",
            'round("1.5")',
            "quantize(3, 2)",
            "splitTime(0).Year",
            "formatTime(0)",
            "string(absTime(0))",
            "unparse(top)",
            'argsToList("a")',
        ]
    },
    "arithmetic": wide("7 / 2 % 3 * 1.5"),
    "nested ads": wide("[a = 1].a"),
}
