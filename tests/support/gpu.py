"""A stand-in for ONNX Runtime's GPU build. Its sessions run on the CPU."""

from kubnode.inference.runtime import CPU, CUDA, errors, onnxruntime


def install_gpu_build(monkeypatch, fault):
    """`fault` is None, "build", "libraries", "kernel", or "arithmetic" for wrong values."""

    class Session(onnxruntime.InferenceSession):
        def __init__(self, path, options, providers, **rest):
            self.on_gpu = providers[0] != CPU and fault != "libraries"
            self.asked_for = providers
            super().__init__(path, options, providers=[CPU], **rest)

        def get_providers(self):
            return [CUDA, CPU] if self.on_gpu else [CPU]

        def run(self, *arguments):
            if self.on_gpu and fault == "kernel":
                raise errors.Fail("no kernel image\nis available")
            outputs = super().run(*arguments)
            return [each / 2 for each in outputs] if self.on_gpu and fault == "arithmetic" else outputs

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    providers = [CPU] if fault == "build" else [CUDA, CPU]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
