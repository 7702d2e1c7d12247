"""Helpers for writing commands and MCP tools: declaring and parsing flags, reading input and printing results.

They are a package of their own because layers declare commands and tools too, and may not import `amq.cli`.
"""
