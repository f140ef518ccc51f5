"""From data to text, HTML and figures. No widgets."""
