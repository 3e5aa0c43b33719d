"""From an entry to its steps and their keys. Nothing here reads a file, a clock or an engine."""
