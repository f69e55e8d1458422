"""How rows are routed, stored as blocks, and put back in order."""
