"""One agent's files: boxes, delivery, receipts, dead letters and presence."""
