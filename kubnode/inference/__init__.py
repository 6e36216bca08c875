"""Model bundles, their manifests, and ONNX Runtime."""
