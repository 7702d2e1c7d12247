"""Connect hosts to a project: what `amq install` writes into their settings, and what `amq doctor` says of it."""
