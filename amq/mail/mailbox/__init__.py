"""One agent's files: its boxes, held mail, marks, receipts and dead letters."""
