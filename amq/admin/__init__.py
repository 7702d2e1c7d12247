"""Look after a queue: check it, trace a message, archive old mail, and remove agents and sessions."""
