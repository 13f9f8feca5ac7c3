"""The encoding of a text file, from chardet."""

from typing import IO

from hf_han.core.errors import DataError, format_option

UTF_8 = "utf-8-sig"  # Also decodes a file without a byte-order mark.
# What spreadsheets and editors save. Rarer encodings would only add wrong candidates.
_CANDIDATES = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *(f"cp{code_page}" for code_page in (874, 932, 949, *range(1250, 1258))),
    *("big5hkscs", "euc_jis_2004", "gb18030", "iso8859-1", "iso8859-2", "koi8-r", "mac-roman"),
)
_SAMPLE_BYTES = 1 << 22
_MIN_CONFIDENCE = 0.04


def detect_encoding(stream: IO[bytes], file_name: str) -> str:
    import chardet

    sample = stream.read(_SAMPLE_BYTES)
    text = sample.decode(errors="replace")
    # chardet takes damaged UTF-8 for a code page, which garbles every accent. It must fail to decode instead.
    if "\0" not in text and len(text) - len(text.encode("ascii", "ignore")) >= 2 * text.count("\ufffd"):
        return UTF_8
    result = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, compat_names=False, include_encodings=_CANDIDATES)
    if result["confidence"] < _MIN_CONFIDENCE:
        raise DataError(
            f"The encoding of {file_name} is ambiguous. Specify it, as in {format_option('encoding', 'cp1252')}."
        )
    return UTF_8 if result["encoding"] in (None, "ascii", "utf-8") else str(result["encoding"])
