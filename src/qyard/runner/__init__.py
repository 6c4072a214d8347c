"""What a fork of qe does as a job's owner: from the job's files and its start to its result."""
