"""`setup`, `launch`, `session resume` and `stop`: a team of agents, each in a terminal."""
