"""The workbench's tabs."""
