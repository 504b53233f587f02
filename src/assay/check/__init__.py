"""Compares generated code with a reference before its results are used."""
