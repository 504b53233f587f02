"""What runs compiled programs: the entry point, the steps, threads and memory, in loop IR too."""
