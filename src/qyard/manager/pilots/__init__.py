"""The pool's side of pilots: when to submit them, what users are told, and what they fetch."""
