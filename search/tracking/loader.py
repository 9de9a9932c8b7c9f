"""MLflow's way into a logged model. This file is copied into each one, and must import no treetune at the top.

The copy meets later versions of MLflow and other versions of treetune. So it takes the names of its answers from the
predictor alone, and it does without the three private names of MLflow's below should they be gone.
"""

import base64
import io
import os
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, TextIO
from urllib.parse import unquote, urlsplit

CODE_ARCHIVE = "treetune.zip"
IMAGE_COLUMN = "image"
PARAMS = {"threshold": -1.0, "reasons": 0, "interval": 0.0, "unfamiliar": False}
"""Arguments of `predict_frame` that a request may give. MLflow needs a default for each, which here means none."""
_SERVER = "mlflow.pyfunc.scoring_server"
_SERVER_MODEL_VARIABLE = "_SERVER_MODEL_PATH"  # names the environment variable that holds the served model's URI
_SERVER_CSV_PARSER = "parse_csv_input"


class TreetuneModel:
    """A predictor with the methods that `mlflow.pyfunc` calls."""

    def __init__(self, predictor: Any, is_served: bool = False) -> None:
        self.predictor = predictor
        self._is_served = is_served

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """Return a frame with one answer for each row of `model_input`, and any columns that `params` add."""
        from treetune.inputs.errors import InputError

        extras = {name: value for name, value in (params or {}).items() if value != PARAMS.get(name, value)}
        try:
            answers = self._answers(_as_frame(model_input), extras)
        except InputError as error:
            if self._is_served:
                raise _bad_request(error) from error
            raise
        if self._is_served and "error" in answers:  # JSON has no NaN
            return answers.astype(object).where(answers.notna(), None)
        return answers

    def _answers(self, frame: Any, extras: dict[str, Any]) -> Any:
        if not self.predictor.takes_images:
            return self.predictor.predict_frame(frame, **extras)
        images = [_image_bytes(cell) for cell in frame[IMAGE_COLUMN]]
        return self.predictor.predict_frame(images, **extras).drop(columns="file").set_axis(frame.index)

    def parse_csv(self, csv_input: TextIO, schema: Any = None) -> Any:
        """Read a request with every cell as the text that was sent, as `treetune predict` reads a file."""
        import pandas as pd

        from treetune.inputs.tables import read_text_table

        try:
            if self.predictor.takes_images:  # whose cells are too long for the sniffing of separators
                return pd.read_csv(
                    io.StringIO(csv_input.read().strip("\r\n")), dtype=str, na_filter=False, skip_blank_lines=False
                )
            return read_text_table(csv_input.read(), "The request", self.predictor.schema.names).cells
        except ValueError as error:
            raise _bad_request(error) from error

    def get_raw_model(self) -> Any:
        """Return the predictor, which also explains."""
        return self.predictor


def _as_frame(model_input: Any) -> Any:
    """Make a frame of any input: text from a request must never be taken for the path of a file."""
    import pandas as pd

    frame = pd.DataFrame(model_input)
    if len(frame) == 1 and frame.size and all(isinstance(cell, list) for cell in frame.iloc[0]):
        return pd.DataFrame(frame.iloc[0].to_dict())  # MLflow makes one row of columns that are all lists of text
    return frame


def _image_bytes(cell: object) -> bytes:
    """Return a file's content, given as it is or in base64. Anything else is marked as unreadable further on."""
    if isinstance(cell, bytes | bytearray):
        return bytes(cell)
    try:
        return base64.b64decode(str(cell).rpartition(";base64,")[2])
    except ValueError:
        return b""


def _bad_request(error: Exception) -> Exception:
    """Turn an error into the only kind whose message the server passes on."""
    from mlflow.exceptions import MlflowException

    refusal: Exception = MlflowException.invalid_parameter_value(str(error))
    return refusal


def _server_of(folder: Path) -> ModuleType | None:
    """Return the module of MLflow's model server, if this process is one and was started for this very model."""
    server = sys.modules.get(_SERVER)
    if server is None:
        return None
    if not (hasattr(server, _SERVER_MODEL_VARIABLE) and hasattr(server, _SERVER_CSV_PARSER)):
        warnings.warn(
            "This MLflow's model server is not one that the model knows. The model predicts as before, but if it is "
            "served, requests in CSV may fail or be misread, and a bad request is not explained. Send JSON, or "
            "install the MLflow of the model's requirements.txt.",
            stacklevel=2,
        )
        return None
    uri = os.environ.get(getattr(server, _SERVER_MODEL_VARIABLE))
    if uri and Path(unquote(urlsplit(uri).path)).resolve() == folder.resolve():
        return server
    return None


def _load_pyfunc(data_path: str) -> TreetuneModel:
    installed = find_spec("treetune")
    if installed is None or installed.origin is None:  # a folder that merely has the name has no origin
        sys.path.append(str(Path(data_path) / CODE_ARCHIVE))
    from treetune.models.predictor import Predictor

    server = _server_of(Path(data_path).parent.parent)
    model = TreetuneModel(Predictor.load(data_path), is_served=server is not None)
    if server is not None:
        # The server's own parser fails on a signature without types, reads the categories None and NA as gaps, and
        # has no hook. This process serves no other model.
        setattr(server, _SERVER_CSV_PARSER, model.parse_csv)
        # Python would remember the text of every request's warning, to show each only once.
        warnings.filterwarnings("always", category=UserWarning)
        getattr(model.predictor, "share_passes", lambda: None)()  # an earlier treetune has none
    return model
