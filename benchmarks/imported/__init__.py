"""PyTorch models as they are, in whole jobs: imported, and under `torch.compile`."""
