# Written by scripts/sync. Do not edit it by hand.
# isort: skip_file
from pyqad import analysis as analysis
from pyqad import nodes as nodes
from pyqad.analysis.ranks import rank_table as rank_table
from pyqad.analysis.selection import select as select
from pyqad.circuits import SPN as SPN
from pyqad.circuits import SPTN as SPTN
from pyqad.data.datasets import Dataset as Dataset
from pyqad.data.datasets import uniform_anomalies as uniform_anomalies
from pyqad.detectors.auto import AutoDetector as AutoDetector
from pyqad.detectors.baselines import DTE as DTE
from pyqad.detectors.baselines import IForest as IForest
from pyqad.detectors.baselines import KNN as KNN
from pyqad.detectors.baselines import LOF as LOF
from pyqad.detectors.baselines import OCSVM as OCSVM
from pyqad.detectors.cell_net import CellNet as CellNet
from pyqad.detectors.encoders import Autoencoder as Autoencoder
from pyqad.detectors.encoders import DeepSVDD as DeepSVDD
from pyqad.detectors.encoders import PCA as PCA
from pyqad.detectors.flows import FFJORD as FFJORD
from pyqad.detectors.flows import MAF as MAF
from pyqad.detectors.flows import NSF as NSF
from pyqad.detectors.flows import PlanarFlow as PlanarFlow
from pyqad.detectors.flows import RadialFlow as RadialFlow
from pyqad.detectors.flows import RealNVP as RealNVP
from pyqad.errors import FitError as FitError
from pyqad.loading import load as load
from pyqad.protocol import Detector as Detector
from pyqad.protocol import fit_many as fit_many
from pyqad.store.ensembles import make_ensembles as make_ensembles
from pyqad.store.folder import read_arrays as read_arrays
from pyqad.store.folder import read_results as read_results
from pyqad.studies.datasets import load_dataset as load_dataset
from pyqad.study_api import study as study
from pyqad.tables.detector import TableDetector as TableDetector

__version__: str
