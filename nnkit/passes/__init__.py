"""Functions from a network to a new one."""
