"""DAGMan's files. `reading.read_dag` reads a DAG, and `rescue.write_rescue` says what is left."""
