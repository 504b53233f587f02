"""The store on disk, for compiled programs, check verdicts and native libraries."""

from assay.cache.disk import Entry, Store, store
from assay.cache.key import Key, about

__all__ = ["Entry", "Key", "Store", "about", "store"]
