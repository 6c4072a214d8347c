"""Messages on a byte stream, each led by its length."""

MAX_FRAME_BYTES = 128 << 20


class FrameTooLargeError(ConnectionError):
    pass


def frame(payload: bytes) -> bytes:
    return len(payload).to_bytes(4) + payload


class FrameReader:
    def __init__(self, limit: int = MAX_FRAME_BYTES) -> None:
        self.limit = limit
        self._buffer = bytearray()

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def next(self) -> bytes | None:
        """The next whole frame. The limit may be changed between frames."""
        buffer = self._buffer
        if len(buffer) < 4:
            return None
        end = 4 + int.from_bytes(buffer[:4])
        if end - 4 > self.limit:
            raise FrameTooLargeError(f"a frame is larger than the limit of {self.limit:,} bytes")
        if len(buffer) < end:
            return None
        payload = bytes(buffer[4:end])
        del buffer[:end]
        return payload
