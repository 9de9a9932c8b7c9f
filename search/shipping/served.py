"""What each worker of `treetune serve` runs: MLflow's own application, with less work for each request."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException

from treetune.inputs.errors import InputError
from treetune.search.tracking.mlflow_internals import load_served_model, model_application

_THREADS = 64  # asyncio's few would limit how many requests can share a pass


class _ServedModel:
    """An MLflow model whose plain requests skip the check of types, which copies each cell and has none to check."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.metadata = model.metadata
        self._predictor = model.get_raw_model()
        self._names = model.metadata.get_input_schema().input_names()

    def predict(self, data: Any, params: dict[str, Any] | None = None) -> Any:
        """Answer as the model does."""
        is_whole_table = isinstance(data, pd.DataFrame) and all(name in data for name in self._names)
        if params or self._predictor.takes_images or not is_whole_table:
            return self._model.predict(data, params=params)
        try:
            return self._predictor.predict_frame(data[self._names])
        except InputError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from error


@asynccontextmanager
async def _with_many_threads(application: object) -> AsyncIterator[None]:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
    yield


def application() -> Any:
    """Make the ASGI application for the model that this process was started for."""
    made = model_application(_ServedModel(load_served_model()))
    made.router.lifespan_context = _with_many_threads
    return made
