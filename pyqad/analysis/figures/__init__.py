"""Figures. Each function returns a matplotlib figure that pyplot does not hold, and that a notebook shows."""
