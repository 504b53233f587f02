"""CPU schedules: plain functions from a kernel, a target and a config to loop IR."""
