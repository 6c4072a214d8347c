"""The jobs of one queue statement, with as little work for each as their commands allow."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat

from qyard.formats.condor.commands import in_force
from qyard.formats.condor.folding import Cut, cut, fold
from qyard.formats.condor.language.holes import HOLE, NeedsValuesError, hole
from qyard.formats.condor.language.macros import CLUSTER, PROC, ROW, STEP, Macros
from qyard.formats.condor.language.queue import Queue
from qyard.formats.condor.meanings.parallel import misplaced_node
from qyard.formats.condor.meanings.settings import Command, Context, read_setting
from qyard.formats.decoding import BLANKS, shown
from qyard.model import limits
from qyard.model.errors import InputError
from qyard.model.spec import Part
from qyard.model.text import MEMBER

# These stay holes until the pool makes each job, unless a value is needed now.
_NUMBERS = {CLUSTER: hole("cluster"), PROC: hole("proc"), STEP: hole("step")}


class Expansion:
    """Works on rows: one for each item, or one for each job when its number is needed now."""

    def __init__(self, queue: Queue, first_proc: int, macros: Macros, context: Context) -> None:
        self._queue, self._first_proc = queue, first_proc
        self._macros, self._context = macros, context
        self._items, self._repeat = queue.items, queue.repeat
        self._rows = len(queue.items) if queue.items else 1
        self._columns = {**queue.variables, ROW: [*map(str, queue.rows)]}
        # An item may itself use macros, and then it cannot just be put into a hole.
        self._with_macros = {key for key, cells in self._columns.items() if "$" in "".join(cells)}

    def parts(self) -> Iterator[Part]:
        where = self._queue.where
        commands = in_force(self._macros, self._queue.variables, where, self._context.warnings)
        cuts: list[tuple[Command, Sequence[Cut]]] = []
        while len(cuts) < len(commands):
            command = commands[len(cuts)]
            try:
                cuts.append((command, self._cuts(command)))
            except NeedsValuesError as needs:
                self._number_each_job(command, needs)
                cuts = []
            except InputError as error:
                raise error.at(error.where or command.where) from None
        return fold(cuts, self._items, self._repeat, self._context.cwd)

    def _number_each_job(self, command: Command, needs: NeedsValuesError) -> None:
        if "cluster" in needs.variables:
            cause = f"{command.name} cannot depend on $(Cluster) in this way"
            fix = "use $(Cluster) only in arguments, paths, expressions and environment values"
            raise InputError(cause, fix=fix, where=command.where)
        if MEMBER in needs.variables:
            raise misplaced_node(command)
        count, steps = self._queue.count, range(self._repeat)
        if count > max(self._rows, limits.MAX_PARTS):
            cause = f"{command.name} is worked out job by job, for up to {limits.MAX_PARTS:,} jobs"
            fix = "use one queue statement for each value, in place of $(Process) or $(Step)"
            raise InputError(cause, fix=fix, where=command.where)
        for key, cells in self._columns.items():
            self._columns[key] = [cell for cell in cells for _ in steps]
        self._columns[PROC] = [str(self._first_proc + job) for job in range(count)]
        self._columns[STEP] = [str(step) for step in steps] * self._rows
        self._items = self._items and [item for item in self._items for _ in steps]
        self._rows, self._repeat = count, 1

    def _cuts(self, command: Command) -> list[Cut]:
        texts = self._texts(command)
        known: dict[str, Cut] = {}
        for row, text in enumerate(texts):
            if text in known:
                continue
            try:
                known[text] = cut(read_setting(command, text.strip(BLANKS), self._context))
            except InputError as error:
                if len(texts) == 1 or not self._items:
                    raise
                cause = f"{error.cause}, for the item {shown(self._items[row])}"
                raise InputError(cause, fix=error.fix) from None
        return [known[text] for text in texts]

    def _texts(self, command: Command) -> list[str]:
        """The command's value in each row, or just once if no row changes it."""
        holes = _NUMBERS | {key: hole(f"={key}") for key in self._columns}
        try:
            template = self._macros.expand(command.text, holes, command.where)
        except NeedsValuesError:
            return self._row_by_row(command)
        pieces = template.split(HOLE)
        keys = [name[1:] for name in pieces[1::2] if name.startswith("=")]
        if not keys:
            self._macros.spend(len(template))
            return [template]
        if self._with_macros.intersection(keys):
            return self._row_by_row(command)
        self._macros.spend(len(template) * self._rows)
        sources: list[Iterable[str]] = []
        for place, piece in enumerate(pieces):
            if place % 2 and piece.startswith("="):
                sources.append(self._columns[piece[1:]])
                self._macros.spend(sum(map(len, self._columns[piece[1:]])))
            else:
                sources.append(repeat(hole(piece) if place % 2 else piece, self._rows))
        return list(map("".join, zip(*sources, strict=True)))

    def _row_by_row(self, command: Command) -> list[str]:
        rows = zip(*self._columns.values(), strict=True)
        values = (_NUMBERS | dict(zip(self._columns, row, strict=True)) for row in rows)
        return [self._macros.expand(command.text, each, command.where) for each in values]
