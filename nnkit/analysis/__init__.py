"""Comparisons and profiles: plain data out, no drawing."""
