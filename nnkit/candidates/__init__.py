"""Which model runs on which backends, how it lines up with the reference, and running it as deployed."""
