"""Running `sort_by`, `take` and secondary sorts."""
