"""Finding out what a machine has and does. What may block is run in threads."""
