"""What each user has had of the pool, day by day, and what their jobs needed of it."""
