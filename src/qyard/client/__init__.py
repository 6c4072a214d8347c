"""The Python API, which qs itself uses.

A local `qs` call is mostly start-up, so these modules import msgspec, ssl and the ClassAd library
only on the paths that need them.
"""
