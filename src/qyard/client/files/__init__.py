"""Files that travel with jobs: inputs are frozen and shipped, and outputs are delivered."""
