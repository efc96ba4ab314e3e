"""From files and Python objects to tables and arrays."""
