"""The napari plugin: controllers, layers, widgets and docks."""

import os

# With Mesa's OpenGL, importing Triton is blocked (see encoders.devices). This setting, which
# torch reads at import, makes its CUDA operators work without Triton.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
