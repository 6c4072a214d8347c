from tests.cgroups.conftest import yard

__all__ = ["yard"]
