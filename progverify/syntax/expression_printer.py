"""Prints expressions as text that parses back to the same tree."""

from progverify.syntax import nodes
from progverify.syntax.nodes import Expr, TemporalOperator

LINE_WIDTH = 100
INDENT = "  "

_IF_PRECEDENCE = 0
_NOT_PRECEDENCE = 4
_SIGN_PRECEDENCE = 8
_POWER_PRECEDENCE = 9
_ATOM_PRECEDENCE = 10
_OPERATOR_PRECEDENCE = {"implies": 1, "or": 2, "and": 3, "+": 6, "-": 6, "*": 7, "/": 7, "@": 7}
_OPERATOR_PRECEDENCE |= dict.fromkeys(nodes.RELATIONS, 5)


def _get_precedence(expr: Expr) -> int:
    match expr:
        case nodes.Temporal(TemporalOperator.UNTIL):
            return _ATOM_PRECEDENCE
        case nodes.If() | nodes.Temporal():
            return _IF_PRECEDENCE
        case nodes.Chain(_, operators):
            return _OPERATOR_PRECEDENCE[operators[0]]
        case nodes.Unary(operator):
            return _NOT_PRECEDENCE if operator == "not" else _SIGN_PRECEDENCE
        case nodes.Power():
            return _POWER_PRECEDENCE
    return _ATOM_PRECEDENCE


def format_expression(expr: Expr, min_precedence: int = _IF_PRECEDENCE) -> str:
    """Format `expr` on one line, in parentheses if its precedence is below `min_precedence`."""
    precedence = _get_precedence(expr)
    match expr:
        case nodes.Integer(value):
            text = str(value)
        case nodes.Real(value, spelling):
            text = spelling or repr(value)
        case nodes.Boolean(value):
            text = str(value).lower()
        case nodes.Name(name):
            text = name
        case nodes.Primed(name):
            text = f"{name}'"
        case nodes.Hole(bounds):
            text = "??" + (format_range(bounds) if bounds else "")
        case nodes.Unary(operator, operand):
            text = ("not " if operator == "not" else "-") + format_expression(operand, precedence)
        case nodes.Chain(operands, operators):
            fragments = [format_expression(operands[0], precedence + 1)]
            for index, (operator, operand) in enumerate(zip(operators, operands[1:], strict=True)):
                # `a / b*c` would look as if it divided by the product.
                is_product = operator == "*" and (index == 0 or fragments[-2] == "*")
                fragments += ["*" if is_product else f" {operator} "]
                is_consequent = operator == "implies" and index == len(operators) - 1
                is_bare = is_consequent and isinstance(operand, nodes.Temporal)
                fragments += [format_expression(operand, 0 if is_bare else precedence + 1)]
            text = "".join(fragments)
        case nodes.Power(base, exponent):
            base_text = format_expression(base, _ATOM_PRECEDENCE)
            text = f"{base_text}^{format_expression(exponent, _SIGN_PRECEDENCE)}"
        case nodes.Call(name, arguments):
            text = f"{name}({_format_list(arguments)})"
        case nodes.Cell(name, row, column):
            text = f"{name}[{format_expression(row)}, {format_expression(column)}]"
        case nodes.NumericRow(numerals):
            text = f"[{numerals}]"
        case nodes.Array(items):
            text = f"[{_format_list(items)}]"
        case nodes.Index(array, subscripts):
            # `??[a, b]` would be a hole with bounds.
            is_hole = isinstance(array, nodes.Hole)
            text = format_expression(array, _ATOM_PRECEDENCE + is_hole)
            text += f"[{_format_list(subscripts)}]"
        case nodes.Load(path):
            text = f'load("{path}")'
        case nodes.Temporal(temporal_operator):
            text = join_fragments(list_temporal_fragments(expr))
            text = f"({text})" if temporal_operator is TemporalOperator.UNTIL else text
        case nodes.Quantified(name, indices, body):
            text = f"{name}({', '.join(indices)}: {format_expression(body)})"
        case nodes.If(arms, otherwise):
            fragments = [
                f"if {format_expression(condition)} then {format_expression(result)}"
                for condition, result in arms
            ]
            text = " else ".join([*fragments, format_expression(otherwise)])
    return f"({text})" if precedence < min_precedence else text


def format_sum(expr: Expr) -> str:
    """Format `expr` as an operand of a comparison."""
    return format_expression(expr, _OPERATOR_PRECEDENCE["+"])


def list_temporal_fragments(formula: nodes.Temporal | nodes.Property) -> list[str | Expr]:
    """Return the keywords and expressions of `formula`, in order."""
    operator = formula.operator
    operands = {"{hold}": formula.hold, "{goal}": formula.goal}
    fragments: list[str | Expr] = []
    for word in operator.split():
        operand = operands.get(word)
        if operand and operator != word and nodes.has_temporal_operator(operand):
            # Without parentheses, a nested operator could take the bound of this one.
            fragments.append(format_expression(operand, _OPERATOR_PRECEDENCE["or"]))
        else:
            fragments.append(operand or word)
    if formula.bound is None:
        return fragments
    if operator is TemporalOperator.AT_STEP:
        return [*fragments, formula.bound]
    keyword = "for" if operator is TemporalOperator.ALWAYS else "within"
    return [*fragments, keyword, formula.bound, "steps"]


def join_fragments(fragments: list[str | Expr]) -> str:
    return " ".join(
        fragment if isinstance(fragment, str) else format_expression(fragment)
        for fragment in fragments
    )


def _format_list(items: tuple[Expr, ...]) -> str:
    return ", ".join([format_expression(item) for item in items])


def _wrap_array(prefix: str, array: nodes.Array | nodes.NumericRow, indent: str) -> list[str]:
    """A matrix has each row on a line of its own, however long. A vector's lines are filled."""
    if isinstance(array, nodes.NumericRow):
        texts, is_matrix = array.text.split(", "), False
    else:
        texts = [format_expression(item) for item in array.items]
        is_matrix = texts[0].startswith("[")
    lines = [prefix + "["]
    for index, text in enumerate(texts):
        if index == 0 or is_matrix or len(lines[-1]) + len(text) + 2 > LINE_WIDTH:
            lines.append(f"{indent}{INDENT}{text},")
        else:
            lines[-1] += f" {text},"
    return [*lines[:-1], lines[-1].removesuffix(","), indent + "]"]


def _fits_in_width(expr: Expr, width: int) -> bool:
    """Whether `expr` fits in `width` columns. A large tree is rejected without formatting it."""
    for node_count, _ in enumerate(nodes.walk_expression(expr)):
        if node_count > width:
            return False
    return len(format_expression(expr)) <= width


def wrap_expression(
    prefix: str, expr: Expr, indent: str, min_precedence: int = _IF_PRECEDENCE
) -> list[str]:
    """Format `expr` after `prefix`, breaking long lines at the operators of lowest precedence."""
    precedence = _get_precedence(expr)
    if _fits_in_width(expr, LINE_WIDTH - len(prefix)) or not isinstance(
        expr, nodes.If | nodes.Chain | nodes.Array | nodes.NumericRow
    ):
        return [prefix + format_expression(expr, min_precedence)]
    if isinstance(expr, nodes.Array | nodes.NumericRow):
        return _wrap_array(prefix, expr, indent)
    # Indentation is capped at half the line width, so output size is linear in tree size.
    inner_indent = indent + INDENT if len(indent) < LINE_WIDTH // 2 else indent
    if precedence < min_precedence:
        lines = wrap_expression(prefix + "(", expr, indent)
        return [*lines[:-1], lines[-1] + ")"]
    if isinstance(expr, nodes.Chain):
        lines = wrap_expression(prefix, expr.operands[0], inner_indent, precedence + 1)
        for operator, operand in zip(expr.operators, expr.operands[1:], strict=True):
            if precedence > _NOT_PRECEDENCE and _fits_in_width(
                operand, LINE_WIDTH - len(lines[-1]) - len(operator) - 4
            ):
                lines[-1] += f" {operator} {format_expression(operand, precedence + 1)}"
            else:
                lines += wrap_expression(
                    f"{inner_indent}{operator} ", operand, inner_indent, precedence + 1
                )
        return lines
    lines = [prefix.rstrip()] if prefix.strip() else []
    if not lines:
        inner_indent = indent
    for index, (condition, value) in enumerate(expr.arms):
        lines += wrap_expression(
            inner_indent + ("else if " if index else "if "), condition, inner_indent
        )
        lines += wrap_expression(f"{lines.pop()} then ", value, inner_indent)
    return lines + wrap_expression(f"{inner_indent}else ", expr.otherwise, inner_indent)


def format_operand(expr: Expr) -> str:
    """Format `expr` for a position at which the grammar expects a `sum`."""
    return format_expression(expr, _OPERATOR_PRECEDENCE["+"])


def format_range(bounds: nodes.Range) -> str:
    if isinstance(bounds, nodes.Interval):
        return f"[{format_expression(bounds.low)}, {format_expression(bounds.high)}]"
    bound_texts = [format_operand(bound) if bound else "" for bound in (bounds.low, bounds.high)]
    return "..".join(bound_texts)
