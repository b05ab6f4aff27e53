"""The napari plugin: controllers, layers, widgets and docks."""

import os

# Under Mesa, Triton is kept out (see encoders.devices). Torch reads this when it is imported,
# and then needs no Triton for any CUDA operator.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
