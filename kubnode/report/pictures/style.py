"""Colours and type. Each colour also reads on a greyscale monitor."""

from functools import cache

from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]

PANEL = (19, 22, 27)
STRIPE = (30, 35, 42)
BAND = (44, 52, 64)
TEXT = (240, 242, 245)
REPORT = (208, 214, 222)
MUTED = (166, 175, 188)
CAUTION = (255, 184, 122)
STONE = (255, 226, 46)
BLACK = (0, 0, 0)


@cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def write(
    picture: Image.Image, text: str, x: float, y: float, size: int, colour: Colour, anchor: str = "lm"
) -> None:
    ImageDraw.Draw(picture).text((x, y), _spaced(text, size), colour, font(size), anchor)


def length(text: str, size: int) -> float:
    return font(size).getlength(_spaced(text, size))


def wrap(text: str, size: int, width: int) -> list[str]:
    """Break between words, and within a word that is wider than a line."""
    lines: list[str] = []
    for word in text.split():
        if lines and length(f"{lines[-1]} {word}", size) <= width:
            lines[-1] += f" {word}"
            continue
        while word:
            cut = len(word)
            while cut > 1 and font(size).getlength(word[:cut]) > width:
                cut = cut * 9 // 10
            lines.append(word[:cut])
            word = word[cut:]
    return lines


def _spaced(text: str, size: int) -> str:
    """The font's space is so narrow that small words run together."""
    return text.replace(" ", "  ") if size <= 22 else text
