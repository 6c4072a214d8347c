"""Jobs' files on their way through qm: inputs, outputs and event logs."""
