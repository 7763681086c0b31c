"""Benchmark studies: many models on many data sets, run in parallel into one results folder.

`pyqad.study` checks its options and chooses a host. The modules of this package then work in this order:

- `hosts` and `datasets` supply the data sets and their splits.
- `plan` lists the runs and groups them into the tasks that `tasks` defines.
- `search` decides which configurations are tried, in one round or in several.
- `study` leaves out the runs that the folder already has, and stores the new ones.
- `workers` carries the tasks to other processes, where `execute` fits and scores the models.

`definitions` tells when a model's code has changed, and `limits` holds a study's defaults and bounds.
"""
