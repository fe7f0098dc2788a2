"""The format's version, and the limits past which a file is refused."""

VERSION = 1

MAX_HEADER_BYTES = 64 << 20
MAX_NODES = 500_000
MAX_NAME_LENGTH = 256
# Tuples, size expressions and graphs inside one another.
MAX_NESTING = 128
# Numbers, symbols and operators in one size expression, with shared parts counted at each use.
MAX_SIZE_EXPRESSION = 10_000
# Values are stored once and used many times. Written out in full, they may come to this many parts,
# and this many more for each character of the description.
EXPANSION, EXPANSION_PER_CHARACTER = 200_000, 50
