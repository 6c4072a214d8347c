"""The ClassAd language of HTCondor: parsing, evaluation and two-sided matching.

Only the names in `__all__` are public. The others here serve the rest of qyard.
"""

from qyard.classad.ad import Ad, Expr, parse_expr
from qyard.classad.ad import unparse as unparse
from qyard.classad.conjuncts import clauses as clauses
from qyard.classad.conjuncts import comparison as comparison
from qyard.classad.forms import from_json as from_json
from qyard.classad.forms import parse_ad, parse_ads
from qyard.classad.forms import to_json as to_json
from qyard.classad.forms import to_long as to_long
from qyard.classad.lexer import ParseError
from qyard.classad.matching import accepts as accepts
from qyard.classad.matching import as_rank as as_rank
from qyard.classad.matching import evaluate, match
from qyard.classad.matching import holds as holds
from qyard.classad.matching import is_true as is_true
from qyard.classad.matching import rank as rank
from qyard.classad.memo import Memo as Memo
from qyard.classad.memo import Trace as Trace
from qyard.classad.scalars import ERROR, UNDEFINED

__all__ = [
    "ERROR",
    "UNDEFINED",
    "Ad",
    "Expr",
    "ParseError",
    "evaluate",
    "match",
    "parse_ad",
    "parse_ads",
    "parse_expr",
]
