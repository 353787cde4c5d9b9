"""What the system catalogs say of tables, routines and accounts."""
