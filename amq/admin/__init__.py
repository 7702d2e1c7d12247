"""Looking after a queue: doctor, cleanup, archive and trace."""
