"""What a table's columns are for, and what their cells mean.

`columns.Schema` is the entry point. It relies on `roles` to guess what each column is for, on `notation` to read a
later table as the training table was read, and on `values` to parse the cells. `labels` reads the known anomalies.
"""
