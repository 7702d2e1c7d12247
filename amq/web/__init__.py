"""`amq ui`: the control room, as pages on loopback."""
