"""Bounds on what one expression may cost. Each is far above what real ads need."""

MAX_TEXT_CHARS = 1 << 20
MAX_TOKENS = 25_000
# These three keep the recursive parser, printer and evaluator inside Python's default stack.
MAX_NESTING = 100
MAX_TREE_HEIGHT = 200
MAX_EVALUATION_DEPTH = 400

# Work is priced in steps of about this long. `benchmarks/classads.py` checks the prices.
STEP_SECONDS = 0.2e-6
MAX_STEPS = 200_000
CHARS_PER_STEP = 32
# Over all the different expressions that one evaluation uses, since each may need compiling.
MAX_NODES = 20_000
MAX_STRING_CHARS = 1 << 20

MAX_CLAUSES = 1_000

MAX_CACHED_CHARS = 1 << 18
MAX_CACHED_PATTERNS = 256
MAX_MEMO_BYTES = 32 << 20


class LimitExceeded(Exception):
    """Ends a whole evaluation as ERROR, so that `isError` cannot catch it and go on working."""
