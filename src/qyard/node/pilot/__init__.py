"""qd inside an allocation of another batch system."""
