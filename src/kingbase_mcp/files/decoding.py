"""A file's bytes as text. Statistical detectors misread a file with only a few names, so these are rules."""

import codecs
import re
from contextlib import suppress

from kingbase_mcp.errors import Failure

ADVICE = "Give the option encoding=NAME, such as utf-8, gb18030, big5 or cp1252."
SAMPLE_BYTES = 2**20
LEAST_COMMON_SHARE = 0.8
"""Of a GBK file's Chinese characters, so many are in GB2312. Big5 or Shift JIS read as GBK has fewer."""
_CHINESE_WORD = re.compile(rb"[\x80-\xff]{4}|(?<![A-Za-z\x80-\xff])[\x81-\xfe][\x80-\xfe](?![A-Za-z])")
_ACCENTED_WORD = re.compile(rb"[A-Za-z][\x91-\x97\xc0-\xff][\0-\x7f]|(?<![\x80-\xff])[\xc0-\xff][a-z]{2}")
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{3}|[\xc2\xc3][\x80-\xbf]")
_SURELY_UTF8 = re.compile("[\xa0-\xbf\u0800-\U0010ffff]|[A-Za-z][^\0-\x7f]|[^\0-\x7f][A-Za-z]")


def decode(data: bytes, encoding: str | None) -> tuple[str, str]:
    """The text, and the name of its encoding."""
    encoding = encoding or _encoding_of(data)
    try:
        text, encoding = data.decode(encoding).removeprefix("\ufeff"), codecs.lookup(encoding).name
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Failure(f"Line {line} is not {encoding} text. {ADVICE}") from None
    except (LookupError, ValueError):
        raise Failure(f"There is no encoding {encoding!r} for files. {ADVICE}") from None
    if (at := text.find("\0")) >= 0:
        line = text.count("\n", 0, at) + 1
        raise Failure(f"Line {line} has a NUL character, which text cannot hold.")
    return text.removesuffix("\x1a"), encoding


def _encoding_of(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if (end := data.find(b"\n\0")) >= 0:  # UTF-16 with no mark, by the place of its first line end.
        return "utf-16-be" if end % 2 else "utf-16-le"
    if data.startswith(codecs.BOM_UTF8) or not (first := re.search(rb"[\x80-\xff]", data)):
        return "utf-8"
    start = max(first.start() - 1, 0)
    sample = data[start : data.find(b"\n", start + SAMPLE_BYTES) + 1 or None]
    if text := _read(sample, "utf-8"):
        if _SURELY_UTF8.search(text) or not _read(sample, "gb2312"):
            return "utf-8"
    elif (text := _read(sample, "gb18030")) and _CHINESE_WORD.search(sample):
        others = re.sub("[\0-\x7f]+", "", text)
        if len(others.encode("gb2312", "ignore")) / 2 >= LEAST_COMMON_SHARE * len(others):
            return "gb18030"
    elif not _NOT_WESTERN.search(sample) and (not text or _ACCENTED_WORD.search(sample)):
        return "cp1252"
    line = data.count(b"\n", 0, first.start()) + 1
    raise Failure(f"The file's encoding is not clear from line {line} on. {ADVICE}")


def _read(data: bytes, encoding: str) -> str:
    with suppress(UnicodeDecodeError):
        return data.decode(encoding)
    return ""
