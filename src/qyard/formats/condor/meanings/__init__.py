"""What the commands mean: each by itself in `settings`, and those that go together."""
