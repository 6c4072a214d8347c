"""Beyond one pool: batch systems and pilots, and GLUE."""
