"""What runs GPU code: a simulator, and NVIDIA's driver."""
