"""Networks, losses, augmentation, recipes and the trainer. Needs PyTorch."""
