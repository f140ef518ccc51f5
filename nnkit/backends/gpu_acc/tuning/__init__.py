"""Finding the fastest schedule of each kernel, and remembering it."""
