"""A pretrained convolutional network, from a model hub or a folder."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from bidsapp.errors import BadData, MissingInput, UsageError

_IMAGES_PER_PASS = 8
_FILES = ["config.json", "preprocessor_config.json", "model*.safetensors*"]
_REMEDY = (
    "Give a model-hub name such as microsoft/resnet-50 or, without a connection, a folder with "
    "config.json, preprocessor_config.json and model.safetensors."
)


class Network:
    """A frozen Transformers model. Only safetensors weights are read, and no code of its own."""

    def __init__(self, name: str, device: str = "cpu") -> None:
        try:
            import torch
            import transformers
        except ModuleNotFoundError:
            raise UsageError(
                "--encoding-network needs PyTorch and Transformers, which the `networks` extra "
                "installs."
            ) from None
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        # The app's workers share out the cores.
        torch.set_num_threads(1)
        try:
            folder = _folder_of(name)
            model, loading = transformers.AutoModel.from_pretrained(
                folder,
                use_safetensors=True,
                trust_remote_code=False,
                dtype=torch.float32,
                output_loading_info=True,
            )
            preprocessing, _ = transformers.ImageProcessingMixin.get_image_processor_dict(folder)
        except Exception as error:  # Errors of the hub, the loader and safetensors share no base.
            cause = str(error).strip().partition("\n")[0]
            raise MissingInput(
                f"The network {name!r} cannot be loaded: {cause} {_REMEDY}"
            ) from None
        if loading["missing_keys"]:
            raise BadData(f"The weights of {name!r} are incomplete, so it would be partly random.")
        self.name = name
        self.model = model.eval().to(device if torch.cuda.is_available() else "cpu")
        self.size = int(np.max(getattr(model.config, "image_size", 224)))
        self.mean = np.asarray(preprocessing.get("image_mean", 0), np.float32)
        self.std = np.asarray(preprocessing.get("image_std", 1), np.float32)
        # A model of the wrong kind is refused now, before any run is read.
        self._stages(np.zeros((1, self.size, self.size, 3), np.uint8))

    def activations(self, images: np.ndarray) -> Iterator[list[np.ndarray]]:
        """For a few RGB byte images at a time, each stage's (n, channels, height, width)."""
        for start in range(0, len(images), _IMAGES_PER_PASS):
            stages = self._stages(images[start : start + _IMAGES_PER_PASS])
            yield [stage.cpu().numpy() for stage in stages]

    def _stages(self, images: np.ndarray) -> Any:
        import torch

        pixels = (images / np.float32(255) - self.mean) / self.std
        batch, stages = torch.from_numpy(pixels).permute(0, 3, 1, 2).to(self.model.device), None
        if self.model.main_input_name == "pixel_values":
            with torch.inference_mode():
                outputs = self.model(pixel_values=batch, output_hidden_states=True)
            stages = getattr(outputs, "hidden_states", None)
        if not stages or any(stage.ndim != 4 for stage in stages):
            raise BadData(f"{self.name!r} is not a convolutional network; try microsoft/resnet-50.")
        return stages


@lru_cache(maxsize=1)
def load_network(name: str, device: str) -> Network:
    """Each process loads a network once, since it is too large to send with every task."""
    return Network(name, device)


def _folder_of(name: str) -> str:
    """Given a name, Transformers would ask the hub to convert weights that are pickled."""
    if Path(name).is_dir():
        return name
    from huggingface_hub import snapshot_download

    return str(snapshot_download(name, allow_patterns=_FILES))
