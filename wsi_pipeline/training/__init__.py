"""Training the network, in PyTorch. Nothing else in the package needs PyTorch."""
