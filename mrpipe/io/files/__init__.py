"""Finding files, opening them, and cutting them into splits."""
