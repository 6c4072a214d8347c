"""The steps of workflows that need their owner's files. `steward` is the way in."""
