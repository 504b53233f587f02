"""Keras's ops, written in NumPy and `assay.nn`, so that they run eagerly as they are and trace in a step."""
