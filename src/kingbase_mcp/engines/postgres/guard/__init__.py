"""Decides what a caller's SQL needs, from its words and from the database's own catalog."""
