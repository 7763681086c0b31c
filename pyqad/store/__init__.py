"""The result store: a folder of HDF5 files, whose formats docs/results.md describes.

`folder` is the entry point. `pieces` reads and writes one file of runs, `plans` the files that say what studies have
asked for, and `reading` copes with other processes that change the folder meanwhile.
"""
