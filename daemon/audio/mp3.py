"""An MP3 that was written to a stream has no Xing header, and so does not say how long it is.

libsndfile then guesses from the file's size and its first frame, and stops there, which can be a fifth of the way in.
"""

import io
import os
from pathlib import Path
from typing import Any

FAR = 2**40  # bytes


class Endless(io.FileIO):
    """Claims to be so long that the guess is never reached."""

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return super().seek(FAR + offset) if whence == os.SEEK_END else super().seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        return len(buffer) if self.tell() > FAR // 2 else super().readinto(buffer) or 0  # where a tag is looked for


def tells_its_length(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(10)
        id3_size = sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:])))
        file.seek(10 + id3_size if head.startswith(b"ID3") else 0)
        first_frame = file.read(48)
    return b"Xing" in first_frame or b"Info" in first_frame
