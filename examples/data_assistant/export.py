"""Reads a sales export, in the sandbox. What could be read in two ways is refused."""

import csv
import io
import re
from contextlib import suppress
from datetime import datetime
from itertools import product
from pathlib import Path

import pandas as pd

REQUIRED = ("date", "amount")
# None of these leaves a doubt about which number is the day.
DATE_FORMATS = ("%Y/%m/%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y")
TIME = re.compile(r",? \d\d?:\d\d(:\d\d)?( ?[AP]M)?$", re.IGNORECASE)
CURRENCY = re.compile(r"[A-Z]{3}|[A-Z]{0,2}[$€£¥₹]")
SYMBOLS = {"€": "EUR", "£": "GBP", "₹": "INR"}  # $ and ¥ each stand for several
NUMBER = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d\d?)?")


class BadExport(Exception):
    pass


def read(path, encoding, date_format, decimal_comma):
    """A table with a row for each sale, and its currency if the file names one."""
    header, rows = _table(_text(path, encoding))
    sales, problems, currencies = [], [], {}
    for line, cells in rows:
        sale = dict(zip(header, cells, strict=False))
        try:
            if len(cells) < len(header) or any(cells[len(header) :]):
                raise ValueError(f"it has {len(cells)} fields, and the header has {len(header)}")
            if sale.get("currency") == "":
                raise ValueError("it has no currency")
            for name in [*CURRENCY.findall(sale["amount"]), sale.get("currency", "").upper()]:
                currencies.setdefault(SYMBOLS.get(name, name), line)
            date, amount = _date(sale["date"], date_format), _amount(sale["amount"], decimal_comma)
            sales.append(sale | {"date": date, "amount": amount, "month": pd.Period(date, "M")})
        except ValueError as error:
            problems.append(f"line {line}: {error}")
    if problems:
        more = [f"and {len(problems) - 5} more lines"] if len(problems) > 5 else []
        raise BadExport("\n".join(problems[:5] + more))
    if not sales:
        raise BadExport("the file has a header but no sales")
    return pd.DataFrame(sales), _only_currency(currencies)


def _text(path, encoding):
    try:
        text = Path(path).read_text(encoding=encoding)
    except UnicodeError:
        text = None
    if text is None or "\0" in text:
        raise BadExport(
            f"the file is not {encoding.removesuffix('-sig')} text. Save it as CSV UTF-8, "
            "or pass --encoding, such as cp1252 or utf-16"
        )
    if not text.strip():
        raise BadExport("the file is empty")
    return text


def _table(text):
    """The header, which may follow a title, and the numbered rows beneath it."""
    lines = io.StringIO(text).readlines()
    missing = REQUIRED
    for skipped, line in enumerate(lines[:20]):
        for delimiter in ",;\t|":
            (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
            header = [cell.strip().lower() for cell in cells]
            missing = min(missing, [name for name in REQUIRED if name not in header], key=len)
            if missing:
                continue
            if twice := [name for name in (*REQUIRED, "currency") if header.count(name) > 1]:
                raise BadExport(f"the file has more than one {twice[0]} column")
            return header, _rows(lines, skipped + 1, delimiter)
    raise BadExport(f"the file has no {' or '.join(missing)} column")


def _rows(lines, skipped, delimiter):
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [(skipped + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise BadExport(f"line {skipped + reader.line_num}: {error}") from None
    return [(line, cells) for line, cells in rows if any(cells)]


def _date(text, date_format):
    forms = (date_format,) if date_format else (None, *DATE_FORMATS)
    for form, part in product(forms, (text, TIME.sub("", text))):
        with suppress(ValueError):
            moment = datetime.strptime(part, form) if form else datetime.fromisoformat(part)
            if 1970 <= moment.year < 2100:
                return moment.date()
    if date_format:
        raise ValueError(f"{text!r} is not a date in the form {date_format}")
    if re.match(r"\d\d?[-/.]\d\d?[-/.]\d\d", text):
        raise ValueError(f"{text!r} needs --date-format, such as %d/%m/%Y or %m/%d/%Y")
    raise ValueError(f"{text!r} is not a date. Correct it, or pass --date-format")


def _amount(text, decimal_comma):
    # A currency between digits, as in 12€50, must not join them.
    number = re.sub(rf"(?<!\d)({CURRENCY.pattern})|({CURRENCY.pattern})(?!\d)", "", text)
    number = number.strip().replace("\N{MINUS SIGN}", "-")
    number = re.sub(r"^\((.*)\)$", r"-\1", number)  # as accountants write a refund
    if decimal_comma:
        number = number.translate(str.maketrans(",.", ".,"))
    number = re.sub(r"(?<=\d)[\s'](?=\d{3})", ",", number)
    if not NUMBER.fullmatch(number):
        like = "1.234,50" if decimal_comma else "1,234.50. For 1.234,50, pass --decimal-comma"
        raise ValueError(f"{text!r} is not an amount like {like}")
    return float(number.replace(",", ""))


def _only_currency(first_lines):
    first_lines.pop("", None)
    if first_lines.keys() & {"USD", "CAD", "AUD", "NZD", "SGD", "HKD", "MXN"}:
        first_lines.pop("$", None)
    if first_lines.keys() & {"JPY", "CNY"}:
        first_lines.pop("¥", None)
    if len(first_lines) > 1:
        found = ", ".join(f"{name} (line {line})" for name, line in first_lines.items())
        raise BadExport(f"the file mixes currencies: {found}. Export one at a time")
    return next(iter(first_lines), None)
