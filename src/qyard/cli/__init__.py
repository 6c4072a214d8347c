"""The command lines: argument parsing and printing.

`qs`, `qm`, `qd` and `qe` are the programs, and `program` is what they share. `qs` has the table of
its commands' modules. One named like `qm_tokens` or `sites_glue` is a part of `qm` or `sites`.
"""
