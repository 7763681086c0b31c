"""The processes that do a study's tasks.

`local` runs them on this machine and `cluster` on a Dask cluster. Both drive the `Worker` of `process`, which starts
the program in `child`.
"""
