"""Tables, significance tests, figures and the report on a study.

Most functions take a `Results`, which reads a study's runs and chooses each method's configuration. Nothing here
imports torch or Julia.
"""

import lazy_loader

# The public names are listed in __init__.pyi, where editors and type checkers see them too. Each is imported on first
# use, so that printing a table never waits for matplotlib.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
