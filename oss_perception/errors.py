"""The errors that a user can act on."""

from importlib.util import find_spec


class PerceptionError(Exception):
    """Bad input or a broken set-up. The message names the cause and is shown as it is."""


class FrameError(PerceptionError):
    """One frame can't be used. The frames after it may be fine."""


def describe(error: Exception) -> str:
    """Our own errors speak for themselves. Any other is named with its type."""
    return str(error) if isinstance(error, PerceptionError) else repr(error)


def require_extra(extra: str, *modules: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise PerceptionError(
                f"this needs {module}; install the package with its extra: pip install '.[{extra}]'"
            )
