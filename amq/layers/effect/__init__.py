"""The effect layer: one exact change to one file, approved by someone else, applied at most once."""
