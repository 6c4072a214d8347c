"""The HTCondor submit language. `formats.submit_file` is the way in.

`language` reads the statements. At each queue statement `commands` finds those in force,
`expansion` gives them their values and `meanings` reads these, `folding` makes one part of jobs
that are alike, and `specs` makes its spec.
"""
