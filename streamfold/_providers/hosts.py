"""Pickles made by 0.1.0 name `Host` in this module."""

from .adapter import FORMATS, Host

__all__ = ["FORMATS", "Host"]
