"""Connections to the server: logging in, the protocol and the pool."""
