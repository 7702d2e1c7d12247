"""Attach a patch of a Git checkout to mail (`send --diff`), and tell later whether that checkout has changed."""
