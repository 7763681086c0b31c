"""The result store: a folder of HDF5 files, described in docs/results.md."""
