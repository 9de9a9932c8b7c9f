"""One pass of a model for the rows of all requests that wait at the same time."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

Predict = Callable[[NDArray[Any]], NDArray[np.float64]]

_MOST_ROWS = 256  # a larger call fills a pass by itself, and would hold up the small ones


class SharedPasses:
    """Wraps a prediction for many threads. While one runs it, the others' rows gather, and the next takes them all.

    A pass of a few rows costs about as much as one of a single row, and no call ever waits for others to come.
    """

    def __init__(self, predict: Predict) -> None:
        self._predict = predict
        self._waiting: SimpleQueue[tuple[NDArray[Any], Future[NDArray[np.float64]]]] = SimpleQueue()
        self._turn = threading.Lock()

    def __call__(self, x: NDArray[Any]) -> NDArray[np.float64]:
        """Return the prediction for encoded rows."""
        if len(x) > _MOST_ROWS:
            return self._predict(x)
        answer: Future[NDArray[np.float64]] = Future()
        self._waiting.put((x, answer))
        with self._turn:
            if not answer.done():
                self._answer_all_waiting()
        return answer.result()

    def _answer_all_waiting(self) -> None:
        inputs, answers = zip(*(self._waiting.get() for _ in range(self._waiting.qsize())), strict=True)
        try:
            outputs = self._predict(np.concatenate(inputs))
        except BaseException as error:  # every caller must hear of it, or it would wait for ever
            for answer in answers:
                answer.set_exception(error)
        else:
            for answer, own in zip(answers, np.split(outputs, np.cumsum(list(map(len, inputs)))[:-1]), strict=True):
                answer.set_result(own)
