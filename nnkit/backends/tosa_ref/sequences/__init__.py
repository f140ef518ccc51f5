"""The short sequences of TOSA operators that lowerings are made of. They know tensors, but no layers."""
