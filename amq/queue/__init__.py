"""Finding and making roots: layout, config, the pin, peers, and which agent a command works for."""
