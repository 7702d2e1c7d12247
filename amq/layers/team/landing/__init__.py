"""`amq land`: bring an agent's branch into the branch of the main checkout."""
