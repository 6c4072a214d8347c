"""qe: it runs what qd has accepted, and ends it when the lease does."""
