"""Agent hosts: what to install in them, their hooks, and waking them."""
