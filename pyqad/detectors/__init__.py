"""Detectors: scikit-learn outlier detectors over the stacked models, and the baselines."""
