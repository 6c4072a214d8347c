"""What an operator's tools ask of qm: its health, and metrics for Prometheus."""
