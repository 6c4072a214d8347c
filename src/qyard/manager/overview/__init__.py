"""The routes that show a pool at a glance. No answer grows with the number of jobs or nodes."""
