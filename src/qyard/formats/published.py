"""Files of ads that a site publishes in the directory."""

import os
import re
from collections import Counter

from qyard.classad import Ad, ParseError, parse_ads
from qyard.formats.decoding import decode, read_bytes, slip_in
from qyard.gazetteer import entries
from qyard.gazetteer.limits import UnfitError
from qyard.model.errors import InputError

DEFAULT_KIND = "other"


def read_published(path: str) -> list[Ad]:
    """Each with a Name and a Kind, and fit to be an entry."""
    text = decode(read_bytes(path), path)
    stem = os.fsencode(os.path.splitext(os.path.basename(path))[0]).decode(errors="replace")
    found, unnamed = list[Ad](), Counter[str]()
    try:
        for ad in filter(None, parse_ads(text)):
            kind = _kind(ad)
            if "Name" not in ad:
                unnamed[kind] += 1
            name = ad.get("Name", f"{stem}-{unnamed[kind]}")
            if not isinstance(name, str):
                raise InputError("its Name is not a string", fix='write Name = "..."')
            rest = {key: value for key, value in ad.items() if key.lower() not in ("name", "kind")}
            whole = entries.without_stamps(Ad({"Name": name, "Kind": kind, **rest}))
            entries.written(entries.key_of(kind, name, 999_999), whole, None, 1)
            found.append(whole)
    except ParseError as error:
        fix = slip_in(text) if "\u201c" in text else ""
        fix = fix or 'write lines such as Name = "tape", and an empty line between ads'
        raise InputError(str(error), fix=fix, where=path) from None
    except UnfitError as error:
        raise InputError(f"ad {len(found) + 1}: {error}", where=path) from None
    except InputError as error:
        raise InputError(f"ad {len(found) + 1}: {error.cause}", fix=error.fix, where=path) from None
    return found


def _kind(ad: Ad) -> str:
    kind = ad.get("Kind", DEFAULT_KIND)
    if not (isinstance(kind, str) and re.fullmatch(entries.KIND_PATTERN, kind := kind.lower())):
        raise InputError("its Kind is not one word", fix='write, for example, Kind = "storage"')
    if kind in (entries.SITE, entries.NODE):
        raise InputError(f"qm writes the entries of the kind {kind}", fix="choose another Kind")
    return kind
