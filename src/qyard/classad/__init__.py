"""The ClassAd language of HTCondor: parsing, evaluation and two-sided matching.

Only the names in `__all__` are public. The others here serve the rest of qyard.
"""

from qyard.classad.ad import Ad, Expr, parse_expr
from qyard.classad.ad import unparse as unparse
from qyard.classad.conjuncts import clauses as clauses
from qyard.classad.conjuncts import comparison as comparison
from qyard.classad.evaluation import accepts as accepts
from qyard.classad.evaluation import as_rank as as_rank
from qyard.classad.evaluation import evaluate
from qyard.classad.evaluation import holds as holds
from qyard.classad.evaluation import is_true as is_true
from qyard.classad.evaluation import rank as rank
from qyard.classad.forms import parse_ad, parse_ads
from qyard.classad.json_form import from_json as from_json
from qyard.classad.json_form import to_json as to_json
from qyard.classad.lexer import ParseError
from qyard.classad.long_form import to_long as to_long
from qyard.classad.long_form import with_plain_backslashes as with_plain_backslashes
from qyard.classad.matching import match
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
