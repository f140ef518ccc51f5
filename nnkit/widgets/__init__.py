"""Controls and panels. They hold no logic that a script could want."""
