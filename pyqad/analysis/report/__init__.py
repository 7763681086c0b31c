"""The report: one HTML page on a results folder."""
