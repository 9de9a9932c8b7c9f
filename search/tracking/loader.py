"""MLflow's way into a logged model. This file is copied into each one, and must import no treetune at the top."""

import base64
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TextIO

CODE_ARCHIVE = "treetune.zip"
IMAGE_COLUMN = "image"
_SERVER = "mlflow.pyfunc.scoring_server"


class TreetuneModel:
    def __init__(self, predictor: Any, is_served: bool = False) -> None:
        self.predictor, self._is_served = predictor, is_served

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        from treetune.inputs.errors import InputError

        try:
            answers = self._answers(_as_frame(model_input))
        except InputError as error:
            if self._is_served:
                raise _bad_request(error) from error
            raise
        if self._is_served and "error" in answers:  # JSON has no NaN
            return answers.astype(object).where(answers.notna(), None)
        return answers

    def _answers(self, frame: Any) -> Any:
        if not self.predictor.takes_images:
            return self.predictor.predict_frame(frame)
        images = [_image_bytes(cell) for cell in frame[IMAGE_COLUMN]]
        return self.predictor.predict_frame(images).drop(columns="file").set_axis(frame.index)

    def parse_csv(self, csv_input: TextIO, schema: Any = None) -> Any:
        """Every cell as the text that was sent, as `treetune predict` reads a file."""
        import pandas as pd

        from treetune.inputs.tables import read_text_table

        try:
            if self.predictor.takes_images:  # whose cells are too long for the sniffing of separators
                return pd.read_csv(csv_input, dtype=str, na_filter=False)
            return read_text_table(csv_input.read(), "The request", self.predictor.schema.names).cells
        except ValueError as error:
            raise _bad_request(error) from error

    def get_raw_model(self) -> Any:
        return self.predictor


def _as_frame(model_input: Any) -> Any:
    """Always a frame: text from a request must never be taken for the path of a file."""
    import pandas as pd

    frame = pd.DataFrame(model_input)
    if len(frame) == 1 and frame.size and all(isinstance(cell, list) for cell in frame.iloc[0]):
        return pd.DataFrame(frame.iloc[0].to_dict())  # MLflow makes one row of columns that are all lists of text
    return frame


def _image_bytes(cell: object) -> bytes:
    """A file's content, as it is or in base64. Anything else is marked as unreadable further on."""
    if isinstance(cell, bytes | bytearray):
        return bytes(cell)
    try:
        return base64.b64decode(str(cell).rpartition(";base64,")[2])
    except ValueError:
        return b""


def _bad_request(error: Exception) -> Exception:
    """The server passes on the message of this kind of error alone."""
    from mlflow.exceptions import MlflowException

    refusal: Exception = MlflowException.invalid_parameter_value(str(error))
    return refusal


def _is_the_served_model(folder: Path) -> bool:
    """Whether this process is MLflow's model server, and was started for this very model."""
    from mlflow.utils.file_utils import local_file_uri_to_path

    uri = _SERVER in sys.modules and os.environ.get(sys.modules[_SERVER]._SERVER_MODEL_PATH)
    return bool(uri) and Path(local_file_uri_to_path(uri)).resolve() == folder.resolve()


def _load_pyfunc(data_path: str) -> TreetuneModel:
    installed = find_spec("treetune")
    if installed is None or installed.origin is None:  # a folder that merely has the name has no origin
        sys.path.append(str(Path(data_path) / CODE_ARCHIVE))
    from treetune.models.predictor import Predictor

    is_served = _is_the_served_model(Path(data_path).parent.parent)
    model = TreetuneModel(Predictor.load(data_path), is_served)
    if is_served:
        # The server's own parser fails on a signature without types, reads the categories None and NA as gaps, and
        # has no hook. This process serves no other model.
        sys.modules[_SERVER].parse_csv_input = model.parse_csv  # type: ignore[attr-defined]
    return model
