"""Limits on what users send. docs/promises.md lists them all."""

MAX_JOBS = 10_000_000  # In one submission.
MAX_PARTS = 100_000  # Runs of jobs that differ in more than their arguments, paths and values.
MAX_ARRAY_RANGES = 1_000
MAX_EDITS = 1_000  # Unlike sets of changes among one submission's jobs.
MAX_EXPRESSION_CHARS = 128 << 10  # One job's Requirements, Rank and attributes together.
MAX_BODY_BYTES = 256 << 20
MAX_JOB_BYTES = 2 << 20  # One job's arguments, environment, paths and attributes.
MAX_MEMBERS = 1_024  # Of one parallel job. Each is sent the names of all their nodes.
MAX_ALIKE = 16  # Attributes in which its nodes must agree.
MAX_RETRIES = 10_000
MAX_MEMORY_RETRIES = 100
MAX_REQUEST = 1 << 50
MAX_TIME_S = 10 * 366 * 86_400
MAX_NAME_CHARS = 1_000
MAX_TREE_ENTRIES = 100_000  # In one input directory, and among one job's outputs.
MAX_MANIFEST_BYTES = 64 << 20
MAX_INPUTS = 10_000  # Named for one job.
MAX_JOBS_WITH_OWN_INPUTS = 200_000  # In one submission.
MAX_POLICY_STEPS = 10_000  # For one look at one job's policy.
MAX_VARYING_POLICY_CHARS = 4_000  # Expressions that differ by job, if its policy reads one.
MAX_HISTORIES = 1_000  # Unlike holds and their dates, among one submission's jobs that never ran.
MAX_DEPENDENCIES = 10_000
MAX_UNLIKE_PAIRS = 200_000  # Jobs that go item by item with a submission of other items.
MAX_WORKFLOW_NODES = 1_000_000
MAX_WORKFLOW_LINK_ENDS = 10_000_000  # Parents and children named, over all of its links.
