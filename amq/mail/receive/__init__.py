"""Taking mail, leases and waiting."""
