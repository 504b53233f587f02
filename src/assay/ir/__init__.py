"""The graph IR: an immutable, typed list of ops over arrays whose sizes may be symbolic."""
