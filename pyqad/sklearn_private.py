"""All that pyqad takes from scikit-learn's private modules, so that a change there is mended in one place.

scikit-learn checks an estimator's hyperparameters against the constraints that its class declares. The ranges that
many of our detectors share are named here too.
"""

from numbers import Integral, Real

from sklearn.externals import _arff as arff
from sklearn.utils._param_validation import HasMethods, RealNotInt, StrOptions
from sklearn.utils._param_validation import Interval as Range

__all__ = ["HasMethods", "Range", "RealNotInt", "StrOptions", "arff"]

COUNT = Range(Integral, 1, None, closed="left")
COUNT_OR_ZERO = Range(Integral, 0, None, closed="left")
POSITIVE = Range(Real, 0, None, closed="neither")
NON_NEGATIVE = Range(Real, 0, None, closed="left")
SHARE = Range(Real, 0, 1, closed="neither")
