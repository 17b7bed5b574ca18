"""The forms of a result that IPython lacks. None imports a library that the user's code has not."""

import ctypes
import gc
import json
import math
import sys
from collections.abc import Callable
from typing import Any

from IPython.core.formatters import BaseFormatter

MAX_VALUES = 100_000


class TooLarge(Exception):
    pass


class Budget:
    """Turns values into JSON's, up to a number of them."""

    def __init__(self) -> None:
        self.left = MAX_VALUES

    def spend(self, count: int) -> None:
        self.left -= count
        if self.left < 0:
            raise TooLarge

    def plain(self, value: Any, otherwise: Callable[[Any], Any]) -> Any:
        self.spend(1)
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else None
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, list | tuple):
            return [self.plain(item, otherwise) for item in value]
        if isinstance(value, dict):
            return {str(key): self.plain(item, otherwise) for key, item in value.items()}
        if any(is_of(value, "numpy", kind) for kind in ("integer", "float32", "float16", "bool_")):
            return self.plain(value.item(), otherwise)
        return otherwise(value)


def is_of(value: object, module: str, class_name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def refuse(value: object) -> None:
    raise TypeError(type(value))


def as_json(value: object) -> Any:
    return Budget().plain(value, refuse) if isinstance(value, dict | list) else None


def cell(value: Any) -> str | None:
    if sys.modules["pandas"].isna(value) is True:
        return None
    return str(value.isoformat() if hasattr(value, "isoformat") else value)


def as_table(value: Any) -> Any:
    if not is_of(value, "pandas", "DataFrame") or value.size > MAX_VALUES:
        return None
    return {str(name): Budget().plain(column.tolist(), cell) for name, column in value.items()}


def as_chart(value: object) -> Any:
    if not is_of(value, "matplotlib.figure", "Figure"):
        return None
    from . import charts

    return charts.describe(value, Budget())


class Extra(BaseFormatter):  # type: ignore[misc]
    """Comes after any formatter of IPython's own. A value that it fails on only lacks this form."""

    def __init__(self, convert: Callable[[Any], Any], first: Any) -> None:
        super().__init__()
        self.convert, self.first = convert, first
        if first is not None:
            self.type_printers, self.deferred_printers = first.type_printers, first.deferred_printers

    def __call__(self, value: object) -> Any:
        if self.first is not None and (own := self.first(value)) is not None:
            return own
        try:
            converted = self.convert(value)
            json.dumps(converted, allow_nan=False)
        except Exception:  # noqa: BLE001
            return None
        return converted


def install(shell: Any) -> None:
    formatters = shell.display_formatter.formatters
    for media_type, convert in (
        ("application/json", as_json),
        ("application/vnd.hutch.table+json", as_table),
        ("application/vnd.hutch.chart+json", as_chart),
    ):
        formatters[media_type] = Extra(convert, formatters.get(media_type))


def warm_up() -> None:
    """Loads what a first table and a first plot need, fonts included."""
    import matplotlib.pyplot
    import numpy.random
    import pandas
    from IPython import get_ipython

    table = pandas.DataFrame({"a": numpy.random.rand(3)})
    figure = table.plot(title="a").figure
    for value in table, figure:
        get_ipython().display_formatter.format(value)
    matplotlib.pyplot.close(figure)
    del table, figure, value
    # A restore takes longer for each page, and a collection would write to them all.
    gc.collect()
    gc.freeze()
    ctypes.CDLL(None).malloc_trim(0)
