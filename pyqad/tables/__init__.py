"""Tables as people keep them, with named columns, categories and missing cells.

A table passes through these modules in turn:

- `io` reads a file as `cells.Cells`, which are not interpreted yet, and writes the results.
- `schema` decides what each column is for and what its cells mean, and turns the cells into a matrix.
- `preprocessing` encodes the categories, fills the gaps and trains a detector on the result.
- `detector` joins these steps in `TableDetector`, and `scoring` turns its scores into alarms and their reasons.
"""
