"""Compiled programs in the cache: what describes one, and the form in which it is stored."""
