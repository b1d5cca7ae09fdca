"""TensorRT: one builder and one runner for 8.6, 10, 11 and TensorRT-RTX."""
