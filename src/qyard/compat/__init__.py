"""Commands that look like Slurm's and HTCondor's, for the tools that call those."""
