"""The ledger layer: what has been settled, and who is working on what. All sessions of a queue share one."""
