"""Backends from outside nnkit: Python files, shared libraries, installed packages and notebook cells."""
