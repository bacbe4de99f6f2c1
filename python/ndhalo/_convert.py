"""Turns arguments into contiguous arrays for the compiled module, or says what is wrong.

`name` is always the argument's name as an error should show it.
"""

import operator
import reprlib
from collections.abc import Iterator
from collections.abc import Set as AbstractSet
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import ArgumentError
from ._ragged import Ragged

Array = NDArray[Any]
Shape = tuple[int, ...] | list[int]


def shown(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} with the shape {value.shape}"
    return reprlib.repr(value)


def as_dtype(given: Any) -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] = np.dtype(given)
    except (TypeError, ValueError, SyntaxError):
        raise ArgumentError(
            f'`dtype` is {shown(given)}; use what `numpy.dtype` takes, such as "f8"'
        ) from None
    return dtype


def as_array(given: Any, name: str, dtype: Any = None) -> Array:
    try:
        return np.asarray(
            list(given) if isinstance(given, Iterator | AbstractSet) else given, dtype
        )
    except (TypeError, ValueError, OverflowError) as cause:
        raise ArgumentError(f"{name} is {shown(given)}, which makes no array: {cause}") from None


def as_values(given: Any, dtype: Any, name: str, shape: Shape | None = None) -> Array:
    """Converts to `dtype`, unless that would lose more than rounding does."""
    dtype = np.dtype(dtype)
    array = (_as_numbers if dtype.kind in "biufc" else _as_others)(given, dtype, name)
    if shape is not None and array.shape != tuple(shape):
        wanted = f"the shape {tuple(shape)}" if shape else "a single value"
        raise ArgumentError(f"{name} has the shape {array.shape}; pass {wanted}")
    if array.dtype == dtype:
        return np.asarray(array, dtype, order="C")
    try:
        with np.errstate(over="raise"):
            return np.asarray(array, dtype, order="C")
    except (FloatingPointError, OverflowError):
        raise _unfit(given, dtype, name) from None


def _unfit(given: Any, dtype: np.dtype[Any], name: str) -> ArgumentError:
    return ArgumentError(f"{name} is {shown(given)}; pass values that {dtype} holds")


def _as_numbers(given: Any, dtype: np.dtype[Any], name: str) -> Array:
    array = as_array(given, name)
    if array.size and array.dtype.kind not in {"c": "biufc", "f": "biuf"}.get(dtype.kind, "biu"):
        if isinstance(given, np.ndarray | np.generic):
            raise _unfit(given, dtype, name)
        if dtype.kind in "iu":
            array = _exact_integers(given, name)
        # NumPy keeps integers past 2⁶⁴ as objects.
        elif dtype.kind == "b" or not all(isinstance(one, int | float) for one in array.flat):
            raise _unfit(given, dtype, name)
    if dtype.kind in "biu":
        _check_range(array, dtype, name)
    return array


def _as_others(given: Any, dtype: np.dtype[Any], name: str) -> Array:
    """Records, strings and dates."""
    if isinstance(given, np.ndarray):
        if given.dtype != dtype and not np.can_cast(given.dtype, dtype):
            raise ArgumentError(f"{name} is {shown(given)}; pass values of the dtype {dtype}")
        return np.asarray(given)
    given = list(given) if isinstance(given, Iterator | AbstractSet) else given
    if dtype.names:
        fields = as_array(given, name, [(one, object, dtype[one].shape) for one in dtype.names])
        records = np.zeros(fields.shape, dtype)
        for one in dtype.names if records.size else ():
            records[one] = as_values(fields[one].tolist(), dtype[one].base, f"{one!r} of {name}")
        return records
    array = as_array(given, name, dtype)
    try:
        # Given only the kind, NumPy chooses a length or a unit that loses nothing.
        whole = np.asarray(given, dtype.kind) if dtype.kind in "SUMm" else array
    except ValueError:
        return array
    if not np.array_equal(whole, array, equal_nan=dtype.kind in "Mm"):
        raise _unfit(given, dtype, name)
    return array


def _exact_integers(given: Any, name: str) -> Array:
    """NumPy makes floats of a list that mixes small integers with those past 2⁶³."""
    array = as_array(given, name, object)
    for value in array.flat:
        try:
            operator.index(value)
        except TypeError:
            raise ArgumentError(f"{name} has {shown(value)}; pass integers only") from None
    return array


def _check_range(array: Array, dtype: np.dtype[Any], name: str) -> None:
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for value in (int(array.min()), int(array.max())) if array.size else ():
        if not low <= value <= high:
            raise ArgumentError(f"{name} has {value}; use integers from {low} to {high}")


def _integer_array(given: Any, dtype: str, name: str) -> Array:
    given = list(given) if isinstance(given, Iterator | AbstractSet) else given
    array = as_array(given, name)
    if array.size and array.dtype.kind == "b":
        raise ArgumentError(
            f"{name} has truth values; pass integers, as from `numpy.flatnonzero(mask)`"
        )
    if array.size and array.dtype.kind not in "iu":
        array = _exact_integers(given, name)
    _check_range(array, np.dtype(dtype), name)
    return np.asarray(array, dtype, order="C")


def as_integers(given: Any, dtype: str, name: str) -> Array:
    array = _integer_array(given, dtype, name)
    if array.ndim != 1:
        raise ArgumentError(f"{name} is {shown(given)}; pass a flat list of integers")
    return array


def as_integer_rows(given: Any, dtype: str, width: int, name: str) -> Array:
    array = _integer_array(given, dtype, name)
    if array.size and array.shape[1:] != (width,):
        raise ArgumentError(f"{name} is {shown(given)}; pass rows of {width} integers")
    return array


def _as_ragged(given: Any, name: str) -> Ragged | None:
    """Lists that are already stored one after another."""
    if getattr(given, "format", None) == "csr":
        return Ragged(given.indptr, given.indices)
    if isinstance(given, np.ndarray) and given.ndim > 1 and given.dtype != object:
        rows, width = given.shape[:2]
        return Ragged(np.arange(rows + 1) * width, given.reshape(rows * width, *given.shape[2:]))
    if isinstance(given, Ragged):
        offsets = as_integers(given.offsets, "intp", f"the offsets of {name}")
        if not len(offsets) or offsets[0] != 0 or offsets[-1] != len(given.values):
            raise ArgumentError(f"the offsets of {name} must rise from 0 to the number of values")
        return given
    if not np.iterable(given) or isinstance(given, str):
        raise ArgumentError(
            f"{name} is {shown(given)}; pass a list of lists, or an `ndhalo.Ragged`"
        )
    return None


def _joined(lists: list[Array], empty: Array) -> Ragged:
    return Ragged(np.cumsum([0, *map(len, lists)]), np.concatenate([empty, *lists]))


def as_integer_lists(given: Any, dtype: str, name: str) -> Ragged:
    lists = _as_ragged(given, name)
    if lists is not None:
        return Ragged(lists.offsets, as_integers(lists.values, dtype, name))
    each = [as_integers(one, dtype, f"a list in {name}") for one in given]
    return _joined(each, np.empty(0, dtype))


def as_items(given: Any, dtype: np.dtype[Any], item_shape: Shape, name: str) -> Array:
    """Any number of items, a row each."""
    array = as_values(given, dtype, name)
    if array.shape == (0,):
        return array.reshape(0, *item_shape)
    if array.ndim == 0 or array.shape[1:] != tuple(item_shape):
        raise ArgumentError(
            f"{name} has the shape {array.shape}; pass a list of items of the shape "
            f"{tuple(item_shape)}"
        )
    return array


def as_item_lists(given: Any, dtype: np.dtype[Any], item_shape: Shape, name: str) -> Ragged:
    lists = _as_ragged(given, name)
    if lists is not None:
        return Ragged(lists.offsets, as_items(lists.values, dtype, item_shape, name))
    each = [as_items(one, dtype, item_shape, f"a list in {name}") for one in given]
    lists = _joined(each, np.empty((0, *item_shape), dtype))
    # Joining drops the padding of a structured dtype.
    return Ragged(lists.offsets, np.asarray(lists.values, dtype))


def as_points(given: Any, name: str) -> Array:
    array = as_values(given, "f8", name)
    array = array[:, np.newaxis] if array.ndim == 1 else array
    if array.ndim != 2 or not 1 <= array.shape[1] <= 3:
        raise ArgumentError(
            f"{name} has the shape {array.shape}; pass a row of 1 to 3 coordinates for each point"
        )
    return np.pad(array, [(0, 0), (0, 3 - array.shape[1])])


def as_vector(given: Any, name: str) -> Array:
    array = as_values(given, "f8", name)
    if array.ndim != 1 or not 1 <= len(array) <= 3 or not np.isfinite(array).all():
        raise ArgumentError(f"{name} is {shown(given)}; pass 1 to 3 finite coordinates")
    return np.pad(array, (0, 3 - len(array)))


def ends_of(box: Any) -> Any:
    """Turns the slices and ranges of a box into pairs."""

    def ends(axis: Any) -> Any:
        if isinstance(axis, slice | range) and axis.step in (None, 1):
            return axis.start or 0, axis.stop
        return axis

    axes = [box] if isinstance(box, slice | range) else box
    return list(map(ends, axes)) if np.iterable(axes) else axes


def as_wall(given: Any, dtype: np.dtype[Any], wall_shape: Shape, name: str) -> Array:
    """Values with as many axes as the wall, to which they broadcast."""
    array = as_values(given, dtype, name)
    try:
        np.broadcast_to(array, wall_shape)
    except ValueError:
        raise ArgumentError(
            f"{name} has the shape {array.shape}; pass one value, or an array that broadcasts to "
            f"the whole wall's shape {tuple(wall_shape)}"
        ) from None
    return array.reshape((1,) * (len(wall_shape) - array.ndim) + array.shape)


def assign(view: Array, given: Any) -> None:
    is_alike = isinstance(given, np.ndarray) and given.dtype == view.dtype
    values = given if is_alike else as_values(given, view.dtype, "the value")
    try:
        view[...] = values
    except ValueError:
        raise ArgumentError(
            f"the value has the shape {values.shape}; pass one that broadcasts to {view.shape}"
        ) from None


def open_grid(box: tuple[slice, ...]) -> tuple[Array, ...]:
    return np.ix_(*(np.arange(axis.start, axis.stop) for axis in box))


def with_rows_of(array: Array, row_lists: list[Array]) -> Array:
    """A contiguous array in which only these rows are set."""
    compact = np.empty(array.shape, array.dtype)
    for rows in row_lists:
        compact[rows] = np.asarray(array)[rows]
    return compact


def write_back(array: Array, copy: Array, rows: Any = ...) -> None:
    """Writes only the cells, whatever a subclass such as a masked array would do besides."""
    np.asarray(array)[rows] = copy[rows]


def has_gaps(dtype: np.dtype[Any]) -> bool:
    """Whether some bytes of a record belong to none of its fields."""
    fields = [dtype[name] for name in dtype.names or ()]
    return bool(fields) and sum(field.itemsize for field in fields) < dtype.itemsize


def owner_of(array: Array) -> Array:
    """The last array among those that lend their memory, one to the next, to this one."""
    lender: Any = array
    # Objects of other libraries may name each other in a circle.
    for _ in range(32):
        lender = getattr(lender, "obj" if isinstance(lender, memoryview) else "base", None)
        if lender is None:
            break
        array = lender if isinstance(lender, np.ndarray) else array
    return array
