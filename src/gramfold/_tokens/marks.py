"""The marks in a stream of word ids."""

LINE_END = -1
UNKNOWN = -2  # a word outside the vocabulary; it keeps its place in the line
INNER_BREAK = -3  # a line end inside a record, such as a quoted newline in a CSV cell
