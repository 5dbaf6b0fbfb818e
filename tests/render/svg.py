"""Reads the labels of a figure that a command has saved."""

import html
import re


def read_svg_labels(path):
    """matplotlib draws each line of text as paths, preceded by a comment with the text."""
    return set(map(html.unescape, re.findall(r"<!-- (.*?) -->", path.read_text())))
