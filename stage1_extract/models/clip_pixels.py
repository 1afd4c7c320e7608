"""CLIP's normalisation, which LLaVA-1.5 and Qwen-VL share."""

import numpy as np
import torch
from PIL.Image import Image

MEAN = np.array([0.48145466, 0.4578275, 0.40821073], np.float32)
DEVIATION = np.array([0.26862954, 0.26130258, 0.27577711], np.float32)


def normalised(image: Image) -> torch.Tensor:
    """[1, colour, height, width]."""
    pixels = (np.asarray(image, np.float32) / 255 - MEAN) / DEVIATION
    return torch.from_numpy(pixels).permute(2, 0, 1)[None].contiguous()
