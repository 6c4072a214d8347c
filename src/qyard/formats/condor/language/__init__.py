"""Lines, macros, conditions, includes and queue statements. No command means anything here."""
