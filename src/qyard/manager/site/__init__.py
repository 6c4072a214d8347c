"""What qm does as a site of another pool."""
