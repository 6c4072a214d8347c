"""The HTCondor submit language, stage by stage. `formats.submit_file` is the way in."""
