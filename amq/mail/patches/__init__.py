"""Attach a patch of a Git checkout to mail (`send --diff`), show it, and tell later whether it still holds."""
