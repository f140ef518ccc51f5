"""What users call: thin, joining the packages below."""
