"""A comparison, or an evaluation, in words, plots and reports."""
