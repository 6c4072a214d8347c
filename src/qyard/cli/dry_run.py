"""Shows the jobs that a submission would make. It needs no pool."""

import getpass
import time
from collections.abc import Iterator

import msgspec

from qyard.classad import Ad, to_json
from qyard.cli import tables
from qyard.client.connection import Json, decode, encode
from qyard.client.places import placing_errors
from qyard.model.history import History
from qyard.model.job_ad import status_attributes, submitted_attributes
from qyard.model.records import SubmissionRecord
from qyard.model.states import State
from qyard.model.validation import decode_submission


def show(body: Json, *, as_json: bool) -> int:
    ads = ads_of(body)
    if as_json:
        tables.print_json(ads)
    else:
        rows = ([str(ad["ProcId"]), tables.command_line(ad["Argv"])] for ad in ads)
        tables.print_table(["JOB", "COMMAND"], rows)
    return 0


def ads_of(body: Json) -> Iterator[Json]:
    with placing_errors(body) as plain:
        submission = decode_submission(encode(plain))
    return _ads(SubmissionRecord(1, getpass.getuser(), int(time.time()), submission))


def _ads(record: SubmissionRecord) -> Iterator[Json]:
    proc = 0
    for part in record.submission.parts:
        first = State.WAITING if record.submission.after else State.IDLE
        history = History(record.submitted_at).as_submitted(held=part.job.hold)
        status = status_attributes(State.HELD if part.job.hold else first, None, history)
        for index in range(part.count):
            ad = Ad(submitted_attributes(record, part, index, proc) | status)
            yield decode(msgspec.json.encode(to_json(ad)))
            proc += 1
