"""qs logs."""

import sys

from qyard.cli import named_pools, options
from qyard.client.job_output import job_output


def logs(words: list[str]) -> int:
    parser = options.parser("logs", "Show a job's output.", "ID [-f] [--stderr]", "qs logs 12.3 -f")
    parser.add_argument("id", metavar="ID")
    parser.add_argument("-f", "--follow", action="store_true", help="until the job ends")
    parser.add_argument("--stderr", action="store_true", help="instead of its stdout")
    arguments = parser.read(words)
    queue, job = named_pools.one_pool(arguments, arguments.id)
    for data in job_output(queue, job, stderr=arguments.stderr, follow=arguments.follow):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    return 0
