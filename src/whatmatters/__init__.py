"""Which inputs drive a model or an experiment, how, and how sure you can be."""

import lazy_loader

from whatmatters.homes import open_old_pickles

__version__ = "0.3.0"
# The names are those of __init__.pyi. Each is loaded on first use, so that importing costs nothing.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [
    name for name in _names if name not in ("optuna", "sklearn")
]  # lest * hide the real ones
open_old_pickles()
