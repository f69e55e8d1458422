collect_ignore = ["cases"]  # The checkers read these files, and nothing runs them.
