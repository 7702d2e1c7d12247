"""Choosing a route, and sending along it."""
