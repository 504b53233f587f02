"""Runs one kernel in loop IR on the simulator."""

import numpy as np

from assay.devices.simulator.device import Simulator


def run_kernel(function, target, blocks, *arguments, seed=0, skew=0):
    """Runs one kernel on copies of the arrays, in C order, and copies the writable ones back.

    Each copy starts `skew` elements past an aligned address. An array that is passed twice has one copy.
    """
    device = Simulator(target, seed)
    module = device.load(device.compile([function]))
    arrays = {id(x): x for x in arguments if isinstance(x, np.ndarray)}
    addresses = {key: device.memory.allocate(x.nbytes, skew * x.itemsize) for key, x in arrays.items()}
    copies = {
        key: device.memory.view(addresses[key], x.nbytes).view(x.dtype).reshape(x.shape)
        for key, x in arrays.items()
    }
    for key, x in arrays.items():
        copies[key][...] = x
    if blocks:
        words = [addresses[id(x)] if isinstance(x, np.ndarray) else x for x in arguments]
        module.launch(function.name, blocks, function.threads, words)
    for key, x in arrays.items():
        if x.flags.writeable:
            x[...] = copies[key]
