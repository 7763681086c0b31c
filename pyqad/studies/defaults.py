"""A study's defaults and limits, apart from the study so that `pyqad --help` imports nothing heavy."""

MODELS = "maf,realnvp,sptn,ffjord,knn,ocsvm,lof,iforest"
INTERVALS = "0:1,0.05:0.1"
SAMPLES = 2
SEEDS = 5

MAX_SAMPLES = 10_000
MAX_SEEDS = 1000
MAX_WORKERS = 1024
