"""From an attempt that the upstream has assigned to the submission that stands for it here."""

from msgspec.structs import replace

from qyard.hosting.terms import Hospitality
from qyard.model.attempts import Attempt, Template
from qyard.model.errors import InputError
from qyard.model.manifests import check_entries
from qyard.model.orders import claim_of
from qyard.model.records import Origin, SubmissionRecord
from qyard.model.spec import Part, Submission
from qyard.model.validation import check_submission
from qyard.scheduling.history import offered_ad
from qyard.scheduling.lineup import why_homebound


def lodge(attempt: Attempt, template: Template, terms: Hospitality, date: int) -> SubmissionRecord:
    """It has no number yet. What is decided or written upstream is taken out of it."""
    job, offered = template.job, offered_ad(template.shape_ad)
    homebound = why_homebound(job, is_foreground=template.callback is not None)
    account = terms.account_of(template.owner)
    if homebound or not (job.transfer and account):
        raise InputError(homebound or "its owner has no account")
    job = replace(
        job,
        requests=claim_of(attempt, template),
        transfer=replace(job.transfer, sandbox="always"),
        retries=0,
        retry_memory=(),
        priority=0,
        hold=False,
        begin_at=0,
        log="",
    )
    items = () if attempt.item is None else (attempt.item,)
    part = Part(job, items=items, columns=tuple((cell,) for cell in attempt.cells))
    host = str(offered.get("FileSystemDomain", ""))
    submission = Submission((part,), host, template.environment, template.umask)
    check_submission(submission)
    if attempt.inputs:  # A checkpoint may be among them, which no user could submit.
        check_entries(attempt.inputs, ("file", "tree", "url"))
        submission = replace(submission, parts=(replace(part, own_inputs=(attempt.inputs,)),))
    numbers = (template.cluster, attempt.proc, attempt.step, attempt.starts)
    way = (terms.path_of(offered), template.shape_ad, template.links + 1)
    origin = Origin(*numbers, template.owner, *way)
    return SubmissionRecord(0, account, date, submission, origin=origin)
