"""The data that engines give and everything above them reads. It has no behaviour beyond its own values."""
