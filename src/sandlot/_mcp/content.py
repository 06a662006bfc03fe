"""What a model is shown: text of a bounded length, and only images that it can take."""

import base64

from mcp.types import CallToolResult, ContentBlock, ImageContent, TextContent

from sandlot import Result
from sandlot._shared.text import without_escapes

MAX_CHARACTERS = 12_000
MAX_IMAGES = 8
MAX_IMAGE_BYTES = 3 << 20  # in base64, under the 5 MB that models' APIs accept
MAX_PNG_SIDE = 8000  # theirs too, and a figure with many axes can pass it in a small file

_SIGNATURES = {
    b"\x89PNG\r\n\x1a\n": "png",
    b"\xff\xd8\xff": "jpeg",
    b"GIF87a": "gif",
    b"GIF89a": "gif",
}
_READABLE = ("markdown", "text", "latex", "html", "svg", "json")


def text(words: str) -> TextContent:
    # A lone surrogate, which a cell can give, cannot be sent as UTF-8.
    return TextContent(type="text", text=words.encode(errors="replace").decode())


def reply(*parts: str | ContentBlock, failed: bool = False) -> CallToolResult:
    blocks = [text(part) if isinstance(part, str) else part for part in parts if part]
    return CallToolResult(content=blocks or [text("(no output)")], is_error=failed)


def image_type(data: bytes) -> str | None:
    """By its content. A model's API refuses a whole conversation for one mislabelled image."""
    if data[:4] + data[8:12] == b"RIFFWEBP":
        return "image/webp"
    return next(
        (f"image/{kind}" for mark, kind in _SIGNATURES.items() if data.startswith(mark)), None
    )


def is_oversized(data: bytes, media_type: str) -> bool:
    sides = (int.from_bytes(data[at : at + 4]) for at in (16, 20))
    return len(data) > MAX_IMAGE_BYTES or (media_type == "image/png" and max(sides) > MAX_PNG_SIDE)


def image(data: bytes, media_type: str) -> ImageContent:
    return ImageContent(type="image", data=base64.b64encode(data).decode(), mime_type=media_type)


class Excerpt:
    """The start and the end of a text that comes in pieces. Its memory stays flat."""

    def __init__(self, piece: str = "") -> None:
        self._head = self._tail = ""
        self._length = 0
        self.add(piece)

    def add(self, piece: object) -> None:
        more, half = str(piece), MAX_CHARACTERS // 2
        room = half - len(self._head)
        self._length += len(more)
        self._head += more[:room]
        self._tail = (self._tail + more[room:])[-half:]

    def shown(self, label: str = "") -> str:
        cut = self._length - len(self._head) - len(self._tail)
        gap = f"\n[... {cut:,} of {self._length:,} characters were cut here ...]\n" if cut else ""
        whole = without_escapes(self._head + gap + self._tail)
        return f"[{label}]\n{whole}" if label and whole else whole


class Displays:
    """A cell's results: each as an image if it has one, and otherwise as text."""

    def __init__(self) -> None:
        self._texts = Excerpt()
        self._images: list[ImageContent] = []
        self._room = MAX_IMAGE_BYTES
        self._left_out = 0

    def add(self, result: Result) -> None:
        formats = result.formats()
        for kind in (each for each in ("png", "jpeg") if each in formats):
            try:
                data = result.to_bytes(kind)
            except ValueError:
                continue
            if media_type := image_type(data):
                self._add_image(data, media_type)
                return
        readable = [each for each in _READABLE if each in formats]
        if "<script" in (result.html or ""):  # as for Plotly, whose whole library is in it
            readable.remove("html")
        # The text of an object that is meant for display is only its class and address.
        if (result.text or "").startswith("<IPython.") and len(readable) > 1:
            readable.remove("text")
        if readable:
            self._texts.add(result.to_bytes(readable[0]).decode() + "\n")
        elif formats:
            kinds = ", ".join(formats)
            self._texts.add(f"[A result cannot be shown: {kinds}. For a figure, display a PNG.]\n")

    def _add_image(self, data: bytes, media_type: str) -> None:
        if (
            len(self._images) == MAX_IMAGES
            or len(data) > self._room
            or is_oversized(data, media_type)
        ):
            self._left_out += 1
        else:
            self._room -= len(data)
            self._images.append(image(data, media_type))

    def shown(self) -> list[str | ContentBlock]:
        limit = f"at most {MAX_IMAGES} images, of {MAX_IMAGE_BYTES >> 20} MiB in all"
        limit += f", and {MAX_PNG_SIDE:,} pixels a side"
        note = f"[Images left out: {self._left_out}. A call shows {limit}.]"
        return [
            self._texts.shown().removesuffix("\n"),
            *self._images,
            note if self._left_out else "",
        ]
