"""The core of the directory of sites, without I/O.

Each site writes one *section*, and numbers its changes. The levels above hold copies under the
site's own numbers, so a copy can go on from wherever it stands, whoever has restarted meanwhile.
"""
