"""The pool's side of workflows: their steps, and what the commands mean for them."""
