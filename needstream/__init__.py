"""Forecast what customers will want next, from their posts and reviews.

`__init__.pyi` lists the public API. Each name is imported on first access, so that the command line starts quickly.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
