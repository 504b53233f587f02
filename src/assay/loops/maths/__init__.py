"""Vector maths in loop IR, a file a family. docs/accuracy.md lists the errors.

Functions here take values of one type, and find the builder through them.
"""
