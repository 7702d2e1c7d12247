"""Mail that wants an answer: reply, ask, and who waits on whom."""
