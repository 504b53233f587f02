"""The loop IR: structured loops over explicit vectors and masks, shared by every back end."""
