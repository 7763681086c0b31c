"""Data sets for studies, and their splits."""
