"""The built-in backends. They use only the contract that a plug-in has, and none imports another."""
