"""The jobs of a part in its JSON form, for what must look at them before they are submitted."""

from collections.abc import Iterator

from qyard.client.connection import Json
from qyard.model.text import variables


def count_jobs(part: Json) -> int:
    return int((_count_items(part) or 1) * part.get("repeat", 1))


def each_job(part: Json, first_proc: int) -> Iterator[dict[str, str]]:
    """Each one's variables. The cluster's number is not known yet, and stands as 0."""
    numbers = (str(number) for bounds in part.get("array", ()) for number in range(*bounds))
    items = (part.get("items") or numbers) if _count_items(part) else [None]
    repeat = part.get("repeat", 1)
    for row, item in enumerate(items):
        cells = [column[row] for column in part.get("columns", ())]
        for step in range(repeat):
            yield variables(0, first_proc + row * repeat + step, step, item, cells)


def _count_items(part: Json) -> int:
    return len(part.get("items", ())) or sum(len(range(*span)) for span in part.get("array", ()))
