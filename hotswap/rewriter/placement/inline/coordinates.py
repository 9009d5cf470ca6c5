"""The four numberings of inline placement, as types that mypy keeps apart. All of them count words.

    TextPositions --Draft.position--> DraftPositions --Spacing--> Places --Arrangement--> WordAddresses

Each step but the last only inserts words, so it keeps their order. Arithmetic gives a plain array, which must
be named again. Outside placement an address counts bytes; instructions and functions are plain indices.
"""

from typing import NewType

from hotswap.rewriter.arrays import Indices

TextPositions = NewType("TextPositions", Indices)  # in `Text.words`, the input's code
DraftPositions = NewType("DraftPositions", Indices)  # in `Draft.words`, with the edits in line
Places = NewType("Places", Indices)  # in `Spaced.words`, with room for islands and longer sequences too
WordAddresses = NewType("WordAddresses", Indices)  # in the loaded image
