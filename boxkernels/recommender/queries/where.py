"""Parse the text of a query, such as `comedy and not (romance or "film noir")`."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

import lark

from boxkernels._ops.expansion import AND, NOT, OR, Expression
from boxkernels.query import Box

MAX_LENGTH = 10_000
MAX_NESTING = 100

_GRAMMAR = r"""
?start: either
?either: both | either _OR both -> disjunction
?both: factor | both _AND factor -> conjunction
?factor: BARE | QUOTED | _NOT factor -> negation | _OPEN either _CLOSE

_AND: "and"i
_OR: "or"i
_NOT: "not"i
_OPEN: "("
_CLOSE: ")"
BARE: /[^\s()"'&|!~,\-][^\s()"&|!~,]*/
QUOTED: /"(\\.|[^"\\])*"|'(\\.|[^'\\])*'/s
%ignore /\s+/
"""
_OPERATORS = {"conjunction": AND, "disjunction": OR, "negation": NOT}
_NESTING = {"_OPEN": 1, "_CLOSE": -1}


class QuerySyntaxError(ValueError):
    """`position` is the offset in the query's text, from 0, at which it stopped making sense."""

    position = 0


@dataclass(frozen=True)
class Where:
    names: tuple[str, ...]
    expression: Expression  # Postfix, over positions in `names`.

    def apply(self, operands: Sequence[Box]) -> Box:
        """Combine one box for each name with `&`, `|` and `~`."""
        stack: list[Box] = []
        for token in self.expression:
            if token >= 0:
                stack.append(operands[token])
            elif token == NOT:
                stack.append(~stack.pop())
            else:
                right, left = stack.pop(), stack.pop()
                stack.append(left & right if token == AND else left | right)
        return stack[0]


def parse(text: str) -> Where:
    if not isinstance(text, str):
        raise TypeError(f"where must be text such as 'a and not b', got {type(text).__name__}")
    if len(text) > MAX_LENGTH:
        raise ValueError(f"the query has {len(text):,} characters; the limit is {MAX_LENGTH:,}")
    return _parse(text)


@functools.lru_cache(maxsize=256)
def _parse(text: str) -> Where:
    names: dict[str, int] = {}
    backwards = []
    pending = [_syntax_tree(text)]
    while pending:  # A long chain of operators is too deep a tree to recurse over.
        node = pending.pop()
        backwards.append(node)
        if isinstance(node, lark.Tree):
            pending.extend(node.children)
    expression = tuple(
        _OPERATORS[node.data]
        if isinstance(node, lark.Tree)
        else names.setdefault(_name(node), len(names))
        for node in reversed(backwards)
    )
    return Where(tuple(names), expression)


@functools.cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, parser="lalr", lexer="basic")


def _syntax_tree(text: str) -> lark.Tree[lark.Token] | lark.Token:
    parser = _parser().parse_interactive(text)
    depth = 0
    try:
        for token in parser.iter_parse():
            depth += _NESTING.get(token.type, 0)
            if depth > MAX_NESTING:
                raise ValueError(f"the query nests more than {MAX_NESTING} parentheses deep")
        return parser.feed_eof()  # type: ignore[no-any-return]
    except lark.UnexpectedCharacters as error:
        problem = (
            "this quote is never closed"
            if error.char in "\"'"
            else f"{error.char!r} is not an operator: write and, or, not, or put the name in quotes"
        )
        raise _syntax_error(text, error.pos_in_stream or 0, problem) from None
    except lark.UnexpectedToken as error:
        ended = error.token.type == "$END"
        if "BARE" in error.expected:
            problem = "expected an attribute"
        elif error.token.type == "_CLOSE":
            problem = "this parenthesis was never opened"
        elif ended:
            problem = "expected a closing parenthesis"
        else:
            problem = "expected 'and' or 'or' (a name with spaces needs quotes)"
        raise _syntax_error(text, len(text) if ended else error.token.start_pos, problem) from None


def _syntax_error(text: str, position: int, problem: str) -> QuerySyntaxError:
    before, after = text[max(0, position - 40) : position], text[position : position + 20]
    excerpt = re.sub(r"\s", " ", f"{before}>>>{after}")
    error = QuerySyntaxError(f"bad query at character {position + 1}: {problem}: {excerpt}")
    error.position = position
    return error


def _name(token: lark.Token) -> str:
    return str(token) if token.type == "BARE" else re.sub(r"""\\(["'\\])""", r"\1", token[1:-1])
