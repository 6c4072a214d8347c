"""Bounds on what one expression may cost. Each is far above what real ads need."""

MAX_TEXT_CHARS = 1 << 20
MAX_TOKENS = 100_000
# These three keep the recursive parser, printer and evaluator inside Python's default stack.
MAX_NESTING = 100
MAX_TREE_HEIGHT = 200
MAX_EVALUATION_DEPTH = 400

MAX_STEPS = 250_000
CHARS_PER_STEP = 64
MAX_STRING_CHARS = 1 << 20

MAX_PATTERN_SIZE = 20_000
MAX_PATTERN_SECONDS = 0.1

MAX_CLAUSES = 1_000

MAX_CACHED_CHARS = 1 << 21


class LimitExceeded(Exception):
    """Ends a whole evaluation as ERROR, so that `isError` cannot catch it and go on working."""
