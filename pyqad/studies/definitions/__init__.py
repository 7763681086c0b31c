"""Telling when the code of a model has changed, so that a study never returns the results of older code.

`definition` is the entry point. It builds on the hashes of `fingerprints`, which asks `packages` whose code a module
is, `tallies` which variables are mere caches, and `lookups` what the code could pick by a computed name.
"""
