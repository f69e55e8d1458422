"""Recording `sort_by` and `take`."""
