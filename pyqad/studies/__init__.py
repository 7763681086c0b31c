"""The benchmark protocol: data sets × models × intervals × configurations × seeds."""
