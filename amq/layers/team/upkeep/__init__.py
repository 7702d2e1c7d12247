"""The life of an agent's worktree: making it, keeping it up to date, and deleting it without losing work."""
