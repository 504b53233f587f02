"""What runs compiled programs: the entry point, the steps, threads and memory. Its native code is loop IR too."""
