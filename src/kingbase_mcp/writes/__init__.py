"""The one way that every write goes, whichever tool or engine it is for."""
