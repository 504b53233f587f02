"""The passes, a file each. `pipeline` puts them in order."""
