"""The cores one at a time, or in a world without faults."""
