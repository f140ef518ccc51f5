"""Model files, and inputs as people have them."""
