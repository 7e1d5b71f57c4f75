"""A pretrained convolutional network, from a model hub or a folder."""

from collections.abc import Iterator

import numpy as np

from bidsapp.errors import BadData, MissingInput, UsageError

_IMAGES_PER_PASS = 8


class Network:
    """A frozen Transformers model. Only safetensors weights are read, and no code of its own."""

    def __init__(self, name: str, device: str = "cpu") -> None:
        try:
            import torch
            import transformers
        except ModuleNotFoundError:
            raise UsageError(
                "--encoding-network needs PyTorch and Transformers: pip install 'bidsapp[networks]'"
            ) from None
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            model, loading = transformers.AutoModel.from_pretrained(
                name,
                use_safetensors=True,
                trust_remote_code=False,
                dtype=torch.float32,
                output_loading_info=True,
            )
            preprocessing, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
        except (OSError, ValueError) as error:
            raise MissingInput(
                f"The network {name!r} cannot be loaded: {str(error).splitlines()[0]} Give a "
                "model-hub name or, without a network connection, a folder with config.json, "
                "preprocessor_config.json and model.safetensors."
            ) from None
        if loading["missing_keys"]:
            raise BadData(f"The weights of {name!r} are incomplete, so it would be partly random.")
        self.name = name
        self.model = model.eval().to(device if torch.cuda.is_available() else "cpu")
        self.size = int(getattr(model.config, "image_size", 224))
        self.mean = np.asarray(preprocessing.get("image_mean", 0), np.float32)
        self.std = np.asarray(preprocessing.get("image_std", 1), np.float32)

    def activations(self, images: np.ndarray) -> Iterator[list[np.ndarray]]:
        """For a few RGB byte images at a time, each stage's (n, channels, height, width)."""
        import torch

        for start in range(0, len(images), _IMAGES_PER_PASS):
            pixels = (
                images[start : start + _IMAGES_PER_PASS] / np.float32(255) - self.mean
            ) / self.std
            batch = torch.from_numpy(pixels).permute(0, 3, 1, 2).to(self.model.device)
            with torch.inference_mode():
                stages = self.model(pixel_values=batch, output_hidden_states=True).hidden_states
            if not stages or any(stage.ndim != 4 for stage in stages):
                raise BadData(
                    f"{self.name!r} is not a convolutional network; try microsoft/resnet-50."
                )
            yield [stage.cpu().numpy() for stage in stages]
