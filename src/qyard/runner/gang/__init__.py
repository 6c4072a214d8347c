"""A runner's part in a parallel job. All of it runs as the job's owner, and none of it waits."""
