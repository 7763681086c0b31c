"""PyTorch models with a leading member axis. Rows are (members, features, rows), scores (members, rows)."""
