"""The columns of a CSV or Parquet file, each checked as it is used."""

from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv, parquet

from rlapp.errors import UsageError, did_you_mean
from rlapp.runs.storage import files

_MOST_CHOICES = 1000
_MOSTLY = 0.9  # With more numbers than this, the texts in a column of choices are mistakes.
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_SAVE_AS = 'Save it as "CSV UTF-8", with commas between the columns and a point in each decimal.'


class Choices(NamedTuple):
    values: list[Any]  # Numbers in their order, or texts in the alphabet's.
    places: np.ndarray  # Of each row's value among them.


class Columns:
    def __init__(self, path: Path) -> None:
        self._path, is_parquet = path, path.suffix.lower() in (".parquet", ".pq")
        self._first_row = 1 if is_parquet else 2  # As a spreadsheet counts them.
        try:
            with files.as_usage_error(f"Cannot read {path}"):
                table = parquet.read_table(path) if is_parquet else _read_csv(path)
                names = [name.strip() for name in table.column_names]
        except (pa.ArrowException, UnicodeError) as error:
            cause = "".join(x for x in str(error)[:200] if x.isprintable())
            raise UsageError(
                f"Cannot read {path}: {cause}.\n" + _SAVE_AS * (not is_parquet)
            ) from None
        rows = table.num_rows
        while rows and all(str(x[rows - 1].as_py()).strip() in ("", "None") for x in table.columns):
            rows -= 1  # Spreadsheets leave empty rows at the end.
        if not rows:
            raise UsageError(f"{path} has no rows below its heading.")
        self._table = table.slice(0, rows).rename_columns(names)
        if sum(map(_ends_in_its_sum, self._table.columns)) > 1:
            self._refuse(f"Row {rows - 1 + self._first_row} is a total of those above. Delete it.")

    def name_of(self, name: str) -> str:
        names = self._table.column_names
        if names.count(name := name.strip()) > 1:
            raise UsageError(f"{self._path} has two columns named `{name}`. Rename one.")
        if name in names:
            return name
        if len(alike := [x for x in names if x.casefold() == name.casefold()]) == 1:
            return alike[0]
        if names.count("") > len(names) / 2:
            self._refuse("Its first row should name the columns. Delete any title above them.")
        if len(names) == 1 and name in names[0]:
            raise UsageError(f"{self._path} has one column, named {names[0][:80]!r}. {_SAVE_AS}")
        hint = did_you_mean(name, names) or did_you_mean(name, names, cutoff=0)
        raise UsageError(
            f"{self._path} has no column `{name}`. {hint} It has: {', '.join(names[:50])}."
        )

    def numbers(self, name: str, dtype: Any = np.float32) -> np.ndarray:
        column = self._filled(name)
        if not _is_numeric(column):
            column = self._texts(name)
            self._require(name, compute.match_substring_regex(column, _NUMBER), "is no number")
        with np.errstate(over="ignore"):
            values = column.cast(pa.float64(), safe=False).to_numpy()
            self._require(name, np.isfinite(values.astype(np.float32)), "is no finite number")
        return values.astype(dtype)

    def choices(self, name: str, known: list[Any] | None = None) -> Choices:
        """Among the `known` values, or else among its own."""
        column = self._filled(name)
        if not _is_numeric(column):
            column = self._texts(name)
            is_number = np.asarray(compute.match_substring_regex(column, _NUMBER))
        if _is_numeric(column) or (is_number.mean() > _MOSTLY):
            column = pa.array(self.numbers(name, np.float64))
        found = compute.unique(column).to_pylist()
        if len(found) > _MOST_CHOICES:
            raise UsageError(
                f"The column `{name}` has {len(found):,} different values, and a choice has at "
                f"most {_MOST_CHOICES:,}. Drop --discrete {name}."
            )
        plain = [int(x) if isinstance(x, float) and x.is_integer() else x for x in found]
        values = known or sorted(
            plain, key=lambda x: (x.casefold(), x) if isinstance(x, str) else x
        )
        places = np.array([values.index(x) if x in values else -1 for x in plain])
        places = places[np.asarray(compute.index_in(column, pa.array(found, column.type)))]
        self._require(name, places >= 0, "is not among the earlier dataset's choices")
        return Choices(values, places)

    def flags(self, name: str) -> np.ndarray:
        words = compute.utf8_lower(self._texts(name))
        index = compute.index_in(words, pa.array(list(_FLAGS)))
        self._require(name, index.is_valid(), "is neither true nor false, nor 1 or 0")
        return np.array(list(_FLAGS.values()))[index.to_numpy()]

    def changes_after(self, name: str) -> np.ndarray:
        """Whether the next row has another value."""
        texts = self._texts(name)
        return np.append(compute.not_equal(texts[:-1], texts[1:]).to_numpy(), True)

    def _filled(self, name: str) -> Any:
        column = self._table[self.name_of(name)]
        self._require(name, column.is_valid(), "is empty")
        return column

    def _texts(self, name: str) -> Any:
        try:
            texts = compute.utf8_trim_whitespace(self._filled(name).cast(pa.string()))
        except pa.ArrowException:
            self._refuse(f"The column `{name}` holds neither numbers nor text in UTF-8. {_SAVE_AS}")
        self._require(name, compute.not_equal(texts, ""), "is empty")
        return texts

    def _require(self, name: str, is_good: Any, fault: str) -> None:
        if not (is_good := np.asarray(is_good)).all():
            row = int(is_good.argmin())
            value = self._table[self.name_of(name)][row].as_py()
            cell = "the cell" if fault == "is empty" else repr(value)[:60]
            self._refuse(f"In row {row + self._first_row}, column `{name}`, {cell} {fault}.")

    def _refuse(self, cause: str) -> NoReturn:
        raise UsageError(f"Cannot use {self._path}. {cause}") from None


def _read_csv(path: Path) -> Any:
    """Only an empty cell is missing: `NA` and `None` may be choices."""
    options = csv.ConvertOptions(null_values=[""], true_values=[], false_values=[])
    parsing = csv.ParseOptions(
        newlines_in_values=True,
        invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
    )
    return csv.read_csv(path, parse_options=parsing, convert_options=options)


def _ends_in_its_sum(column: Any) -> bool:
    if not _is_numeric(column) or len(column) < 5:
        return False
    values = column.cast(pa.float64(), safe=False).to_numpy()
    above, last = values[:-1], values[-1]
    return bool(abs(last) > np.abs(above).max() and np.isclose(last, above.sum(), rtol=1e-3))


def _is_numeric(column: Any) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(is_kind(column.type) for is_kind in kinds)
