"""Each agent's branch: where it is, what it holds, what it conflicts with, and who has approved it."""
