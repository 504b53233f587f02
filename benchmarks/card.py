"""Exits with 1, and says what is missing, unless an NVIDIA card can be used: `python -m benchmarks.card`."""

import sys

import assay
from assay.devices import open_device


def is_present() -> bool:
    try:
        device = open_device("cuda")
    except assay.AssayError as missing:
        print(f"skipped: {missing}")
        return False
    print(f"{device.model}, as {device.target.name}")
    return True


if __name__ == "__main__":
    sys.exit(not is_present())
