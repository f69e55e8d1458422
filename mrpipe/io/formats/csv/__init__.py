"""`read_csv`: headers, quoting and typed cells."""
