"""Mail that wants an answer: reply, ask, cancel and forward, the fate of each request, and who waits on whom."""
