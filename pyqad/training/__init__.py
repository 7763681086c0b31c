"""One training loop, for a stack of members that share a shape."""
