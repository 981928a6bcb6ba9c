"""Build a 7×7, stride-2 convolution with 64 filters, export it, check it and run it."""

import numpy as np
import onnx

import pzkm

random = np.random.default_rng(0)

builder = pzkm.Builder(name="stem", author="pzkm examples", version="1.0")
image = builder.input("image", "float32", [1, 3, 224, 224])
weight = builder.weight("weight", random.standard_normal((64, 3, 7, 7), np.float32))
bias = builder.weight("bias", np.zeros(64, np.float32))
features = builder.layer("Conv", [image, weight, bias], "features", kernel_shape=[7, 7], strides=[2, 2], pads=[3] * 4)
builder.output(features)
builder.save("stem.pzkm")

pzkm.convert("stem.pzkm", "stem.onnx")
onnx.checker.check_model("stem.onnx", full_check=True)

(result,) = pzkm.session("stem.pzkm").run(None, {"image": random.random((1, 3, 224, 224), np.float32)})
print(f"inferred {features.shape}, computed {result.shape}")
