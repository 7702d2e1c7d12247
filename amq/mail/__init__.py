"""Mail itself: its files in a mailbox, sending it, and taking it."""
