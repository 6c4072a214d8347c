"""What a job's spec comes to for a member other than the first."""

from msgspec.structs import replace

from qyard.model.attempts import Member, Template
from qyard.model.spec import DISCARD


def template_for(member: Member, template: Template) -> Template:
    """The job's streams are the first member's, unless all run the command."""
    job = template.job
    if member.rank == 0:
        return template
    if not (job.parallel and job.parallel.on_every):
        job = replace(job, stdin=DISCARD, stdout=DISCARD, stderr=DISCARD)
    return replace(template, job=job, callback=None)
