"""The caller's side of a run: cutting work into tasks, and waiting for them."""
