"""Training of the landmark networks. It needs PyTorch."""
