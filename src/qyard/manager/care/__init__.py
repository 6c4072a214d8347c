"""Looking after a pool's state: backups, checks, repairs and retention."""
