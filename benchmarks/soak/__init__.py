"""Many jobs on real daemons that are killed and cut off, judged by what the jobs write."""
