"""Keeps credentials out of messages. A store's errors can quote a request or its answer."""

import os
import re
from collections.abc import Iterable
from types import TracebackType
from urllib.parse import quote_plus, unquote

from ._native import Error

SECRET_NAME = re.compile(r"secret|key|token|password|sas", re.IGNORECASE)
STORE_VARIABLES = ("AWS_", "GOOGLE_", "AZURE_")
#: What leads up to the password of a URL or the signature of a signed one, and then that secret.
SECRET_IN_URL = re.compile(r"(://[^\s/:@]*:(?!\d+/))[^\s@]+(?=@)|([?&]sig=)[^&\s)]+")


class Secrets:
    """As a context manager, takes the secrets out of any `Error` that passes."""

    def __init__(self, options: Iterable[tuple[str, str]]) -> None:
        variables = [item for item in os.environ.items() if item[0].startswith(STORE_VARIABLES)]
        values = {value for name, value in [*options, *variables] if SECRET_NAME.search(name)}
        spellings = {spell(value) for value in values for spell in (str.strip, quote_plus, unquote)}
        longest_first = sorted(filter(None, spellings), key=len, reverse=True)
        self._patterns = [rf"(?<!\w){re.escape(secret)}(?!\w)" for secret in longest_first]

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if isinstance(error, Error):
            message = SECRET_IN_URL.sub(r"\1\2***", str(error))
            for pattern in self._patterns:
                message = re.sub(pattern, "***", message)
            error.args = (message,)
