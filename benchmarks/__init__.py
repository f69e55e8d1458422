"""Speed, memory and endurance. docs/performance.md gives the method and the figures."""
