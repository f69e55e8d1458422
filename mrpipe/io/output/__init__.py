"""Writing a result to files, all or nothing."""
