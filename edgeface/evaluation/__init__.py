"""Data set readers and metrics. Nothing here needs PyTorch."""
