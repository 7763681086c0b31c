"""The record of a run, its metrics, and which runs may be compared with each other."""
