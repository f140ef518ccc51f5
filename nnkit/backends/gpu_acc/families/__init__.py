"""The fast kernels. Each module says which layers it takes, and makes their tasks from a file in kernels/."""
