"""The worker's side of a run: what one task does."""
