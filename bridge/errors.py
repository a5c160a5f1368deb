"""The one exception for failures that a user can do something about."""

from typing import Literal

Code = Literal["invalid", "unknown", "cancelled", "busy", "denied", "failed"]


class NexttakeError(Exception):
    """`message` is one sentence that names the cause and the cure; `code` is stable, for programs."""

    def __init__(self, message: str, code: Code = "invalid") -> None:
        super().__init__(message, code)
        self.message, self.code = message, code

    def __str__(self) -> str:
        return self.message


def from_os(error: OSError) -> NexttakeError:
    where = f" at {error.filename}" if error.filename else ""
    return NexttakeError(f"{error.strerror or error}{where}; check the disk and the folder, then try again.", "failed")
