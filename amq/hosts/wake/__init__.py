"""Tell an idle agent that it has mail: `loop` decides when, `routes` how, and `post` who."""
