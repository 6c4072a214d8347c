"""The part of a policy that the runner obeys. It parses no ClassAds, so these are constants."""

import signal
from collections.abc import Mapping

from qyard.model.attempts import Result
from qyard.model.states import Outcome, State
from qyard.model.text import Text

_GRACES = ("jobmaxvacatetime", "killsigtimeout")
_BY_FATE = {State.CANCELLED: "removekillsig", State.HELD: "holdkillsig"}


def signal_named(text: str) -> signal.Signals | None:
    word = text.strip().strip('"').upper()
    known = (one for one in signal.Signals if word in (one.name, one.name[3:], str(one.value)))
    return next(known, None)


def has_succeeded(result: Result, attrs: Mapping[str, Text]) -> bool:
    codes = (text for name, text in attrs.items() if name.lower() == "jobsuccessexitcode")
    return result.outcome is Outcome.EXITED and str(result.code) == next(codes, "0")


def ending_terms(
    attrs: Mapping[str, Text], fate: State | None, grace_s: float, warning: int
) -> tuple[float, int]:
    """The grace and the signal. Those given are the node's, and a job cannot have longer."""
    texts = {name.lower(): text for name, text in attrs.items() if isinstance(text, str)}
    names = (_BY_FATE.get(fate, "") if fate else "", "killsig")
    signals = (signal_named(texts[name]) for name in names if name in texts)
    graces = (texts.get(name, "").strip() for name in _GRACES)
    asked_s = next((float(text) for text in graces if text.isascii() and text.isdigit()), grace_s)
    return min(grace_s, asked_s), next(filter(None, signals), warning)
