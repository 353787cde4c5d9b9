"""From objects to DDL, differences and migrations. Nothing here runs a statement that writes."""
