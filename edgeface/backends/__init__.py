"""What runs a network: ONNX Runtime on the CPU, or TensorRT."""
