"""MLflow's way into a logged model. This file is copied into each one, and must import no treetune at the top."""

import base64
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

CODE_ARCHIVE = "treetune.zip"
IMAGE_COLUMN = "image"


class TreetuneModel:
    def __init__(self, predictor: Any) -> None:
        self.predictor = predictor

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        import pandas as pd

        # Always a frame: text from a request must never be taken for the path of a file.
        frame = pd.DataFrame(model_input)
        if not self.predictor.takes_images:
            return self.predictor.predict_frame(frame)
        images = [_image_bytes(cell) for cell in frame[IMAGE_COLUMN]]
        return self.predictor.predict_frame(images).drop(columns="file").set_axis(frame.index)

    def get_raw_model(self) -> Any:
        return self.predictor


def _image_bytes(cell: object) -> bytes:
    """A file's content, as it is or in base64. Anything else is marked as unreadable further on."""
    if isinstance(cell, bytes | bytearray):
        return bytes(cell)
    try:
        return base64.b64decode(str(cell).rpartition(";base64,")[2])
    except ValueError:
        return b""


def _load_pyfunc(data_path: str) -> TreetuneModel:
    installed = find_spec("treetune")
    if installed is None or installed.origin is None:  # a folder that merely has the name has no origin
        sys.path.append(str(Path(data_path) / CODE_ARCHIVE))
    from treetune.models.predictor import Predictor

    return TreetuneModel(Predictor.load(data_path))
