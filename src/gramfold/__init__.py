"""Word and phrase vectors by counting and SVD, out of core.

Everything public is named in `__init__.pyi`. Modules that start with an underscore may change.
"""

import lazy_loader

__version__ = "0.4.0"

# Each name is imported on first use, so that a query or --help does not pay for Dask.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
