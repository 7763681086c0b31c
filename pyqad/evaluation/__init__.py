"""Metrics, selections and ranks, from records alone."""
