"""`/v1/health`. Anybody may ask, so the answer is one word."""

from typing import Literal

from aiohttp import web
from msgspec import Struct

from qyard.manager.doors.routes import reply
from qyard.manager.journal import Journal

LONGEST_COMMIT_MS = 30_000

Status = Literal["ok", "disk_full", "store_unwritable", "store_slow"]


class Health(Struct):
    status: Status


def status_of(journal: Journal) -> Status:
    if journal.trouble:
        return "store_unwritable"
    if journal.writing_for_ms() > LONGEST_COMMIT_MS:
        return "store_slow"
    return "ok" if journal.has_room() else "disk_full"


async def health(journal: Journal, request: web.BaseRequest, _: None) -> web.Response:
    status = status_of(journal)
    return reply(Health(status), 200 if status == "ok" else 503)
