"""From a log's bytes, however they were saved, to blocks of plain lines of a bounded size."""

import codecs
import re

from vllm_fleet.util.text import decoder

_LONGEST_LINE = 1 << 18
# An endless line is cut into pieces that overlap, so that a message is whole in one of them.
_OVERLAP = 1 << 12
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,30}[A-Za-z]")
# As JSON logs, Python and `cat -v` write the escape character.
_SPELLED_ESCAPES = ("\\u001b", "\\x1b", "^[")


class Decoder:
    def __init__(self) -> None:
        self._head = b""
        self._decoder: codecs.IncrementalDecoder | None = None
        self._unfinished = ""

    def block(self, chunk: bytes, *, final: bool = False) -> str:
        """The lines that this chunk completes."""
        if self._decoder is None:
            chunk = self._head = self._head + chunk
            if len(chunk) < 4 and not final:
                return ""
            self._decoder = decoder(chunk if any(chunk[:4]) else b"")  # Zeros may be a hole in the file.
        # Without its zeros, UTF-16 that PowerShell appended to another file is readable too.
        fresh = self._decoder.decode(chunk, final).replace("\0", "").replace("\r", "\n")
        text = self._unfinished + fresh
        block, _, self._unfinished = text.rpartition("\n")
        if final or len(self._unfinished) > _LONGEST_LINE:
            block, self._unfinished = text, self._unfinished[-_OVERLAP:]
        for spelling in _SPELLED_ESCAPES:
            block = block.replace(spelling, "\x1b")
        return _COLOUR.sub("", block).replace("\xa0", " ")
