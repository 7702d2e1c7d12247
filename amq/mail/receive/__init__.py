"""Taking mail, and waiting for it."""
