"""Entries as ads. They wait on disk until the last has come, since each may add to another."""

import marshal
import re
import tempfile
from collections.abc import Callable, Collection, Iterator
from typing import Self

from qyard.classad import ERROR, Ad, Expr, Memo, from_json, is_true, to_json
from qyard.grid.glue import extras
from qyard.grid.glue.figures import figures_of, lifetime_of
from qyard.grid.glue.joining import MAX_FACTS, Joins
from qyard.grid.glue.kinds import CLUSTER, QUEUE, SITE, SUBCLUSTER, Identity, identify
from qyard.grid.glue.values import Row, typed
from qyard.model.errors import InputError
from qyard.model.ldap_entries import LdapEntry

MAX_NAMES_COMPLAINED_OF = 1_000
MAX_NAMES_KEPT = 10_000
_IN_A_CLUSTER = (SITE, CLUSTER, QUEUE, SUBCLUSTER, "manager", "software", "job")
_EXPR = "/Expr("
_ODD = r"/Expr\(|\\udc"  # That, and bytes that are not UTF-8.


class Reading:
    """`add` them all, and then ask for `ads` as often as needed."""

    def __init__(self, warn: Callable[[str], None], now_s: float) -> None:
        self._warn, self._now_s = warn, now_s
        self._spool, self._joins = tempfile.TemporaryFile(), Joins()  # noqa: SIM115
        self._complained: set[str] = set()
        self.kinds, self.names = set[str](), set[str]()  # Some of those that the entries have.
        self._memo, self._has_lookalikes = Memo(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._spool.close()

    def add(self, entry: LdapEntry) -> None:
        def complain(name: str, problem: str) -> None:
            if name not in self._complained and len(self._complained) < MAX_NAMES_COMPLAINED_OF:
                self._complained.add(name)
                self._warn(f"{entry.where}: {name} {problem}")

        row, values = typed(entry, complain)
        who = identify(entry.dn, values)
        figures = figures_of(who.schema, who.kind, values)
        ours = extras.unpacked(values.get("glue2entityotherinfo", ()))
        self._joins.note(who, figures, extras.as_text(ours.get("Site")))
        if self._joins.facts >= MAX_FACTS:
            complain("this entry", "passes the limit on totals, so sites' figures are too low")
        if len(self.names) + len(self.kinds) < MAX_NAMES_KEPT:
            self.kinds.add(ours.get("Kind", who.kind))
            self.names.update(figures, ours, row)
        data = marshal.dumps((tuple(who), entry.dn, lifetime_of(values), figures, ours, row))
        self._has_lookalikes |= _EXPR.encode() in data
        self._spool.write(len(data).to_bytes(4) + data)

    def ads(
        self, kinds: Collection[str] = (), condition: Expr | None = None
    ) -> Iterator[tuple[Row, Row]]:
        """In their JSON form, in two parts: what we make of each, and its own attributes."""
        self._spool.seek(0)
        while size := int.from_bytes(self._spool.read(4)):
            identity, dn, lifetime, figures, ours, row = marshal.loads(self._spool.read(size))
            who = Identity(*identity)
            if kinds and ours.get("Kind", who.kind) not in kinds:
                continue
            common = self._common(who, dn, lifetime, figures)
            if self._has_lookalikes:
                common, row = _escaped(common), _escaped(row)
            common |= ours
            if condition is None or self._holds(condition, common | row, dn):
                yield common, row

    def _common(
        self, who: Identity, dn: str, lifetime: tuple[int | None, int | None], figures: Row
    ) -> Row:
        found: Row = {"Kind": who.kind, "Name": who.name}
        if site := self._joins.site_of(who):
            found["Site"] = site
        if who.cluster and who.kind in _IN_A_CLUSTER:
            found["Cluster"] = who.cluster
        found |= self._joins.completed(who, figures)
        made, expires = lifetime
        if made is not None:
            found["Age"] = max(0, int(self._now_s) - made)
        found["Silent"] = expires is not None and self._now_s >= expires
        if who.schema:
            found["Schema"] = who.schema
        found["DN"] = dn
        return found

    def _holds(self, condition: Expr, ad: Row, dn: str) -> bool:
        """An ad of only what the condition names is far quicker to make."""
        names = condition.references
        read = {name: value for name, value in ad.items() if name.lower() in names}
        if condition.reads_whole_ad or _EXPR in str(read):
            read = ad
        trace = self._memo.trace(condition, from_json(read), None, now=self._now_s)
        if trace.hit_limit:
            raise InputError("--where takes more work to evaluate than the limit allows")
        if trace.value is ERROR and "--where" not in self._complained:
            self._complained.add("--where")
            hint = 'with a list, such as objectClass, write member("VALUE", NAME)'
            self._warn(f"--where is an error for {dn[:200]}, so it is left out; {hint}")
        return is_true(trace.value)


def _escaped(row: Row) -> Row:
    """A value that looks like JSON's form of an expression is still only text."""
    suspects = {name: value for name, value in row.items() if re.search(_ODD, ascii(value))}
    return row | to_json(Ad(suspects)) if suspects else row
