"""`Job`, the combinators that make jobs, and `explain`."""
