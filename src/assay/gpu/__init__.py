"""GPU schedules: functions from a kernel, a target and a config to the loop IR of one thread."""
