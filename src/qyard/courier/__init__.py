"""The courier: what a pool needs done on a submit host, with the user's own rights."""
