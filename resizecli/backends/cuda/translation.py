"""The plain Python of `filters/rows.py` and `backends/pixels.py` as CUDA, so that it is not written a second time."""

import ast
import inspect

from resizecli.backends import pixels
from resizecli.filters.curves import Formula, rows_source

_TYPES = {
    "int": "i64",
    "float": "double",
    "bool": "bool",
    "Formula": "const Formula&",
    "Form": "const Form&",
    "None": "void",
}
# `times` is never fused with an addition, so weights have the same bits as on the CPU.
_OPERATORS = {
    ast.Add: "({} + {})",
    ast.Sub: "({} - {})",
    ast.Mult: "times({}, {})",
    ast.Div: "(double({}) / {})",
    ast.FloorDiv: "({} / {})",  # Of integers that are not negative.
    ast.Lt: "({} < {})",
    ast.Gt: "({} > {})",
    ast.Eq: "({} == {})",
}


def rows_in_cuda() -> str:
    return "\n".join([_struct(Formula), *map(_function, _definitions(rows_source()))])


def pixels_in_cuda() -> str:
    """Each kernel also gets a type that calls it, since a template of a function cannot be a template's argument."""
    nodes = _definitions(inspect.getsource(pixels))
    callers = [
        f"struct Kernel_{node.name} {{ template <class A, class B, class C> static __device__ __forceinline__ void "
        f"apply(i64 i, Form f, A a, B b, C c) {{ {node.name}({', '.join('ifabc'[: len(node.args.args)])}); }} }};"
        for node in nodes
        if ast.unparse(node.returns or node) == "None"
    ]
    return "\n".join([_struct(pixels.Form), *map(_function, nodes), *callers])


def _definitions(source: str) -> list[ast.FunctionDef]:
    return [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]


def _struct(record: type) -> str:
    fields = "".join(f"{_TYPES[kind.__name__]} {name}; " for name, kind in record.__annotations__.items())
    return f"struct {record.__name__} {{ {fields}}};"


def _function(node: ast.FunctionDef) -> str:
    def type_of(annotation: ast.expr | None, name: str) -> str:
        kind = ast.unparse(annotation or ast.Name("Any"))
        return f"TypeOf_{name}" if kind == "Any" else _TYPES[kind]

    types = {parameter.arg: type_of(parameter.annotation, parameter.arg) for parameter in node.args.args}
    parameters = ", ".join(f"{kind} {name}" for name, kind in types.items())
    generic = ", ".join(f"class {kind}" for kind in types.values() if kind not in _TYPES.values())
    template = f"template <{generic}> " if generic else ""
    body = node.body[1:] if ast.get_docstring(node) else node.body
    returns = type_of(node.returns, node.name)
    return f"{template}__device__ __forceinline__ {returns} {node.name}({parameters}) {_block(body, set())}"


def _block(statements: list[ast.stmt], outer_names: set[str]) -> str:
    lines, names = [], set(outer_names)
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], value) if name not in names:
                names.add(name)
                lines.append(f"auto {name} = {_expression(value)};")
            case ast.Assign([target], value):
                lines.append(f"{_expression(target)} = {_expression(value)};")
            case ast.Return(ast.expr() as value):
                lines.append(f"return {_expression(value)};")
            case ast.If(test, body, []):
                lines.append(f"if ({_expression(test)}) {_block(body, names)}")
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [_] | [_, _] as limits), body, []):
                start, stop = ["0", *map(_expression, limits)][-2:]
                lines.append(f"for (i64 {name} = {start}; {name} < {stop}; {name}++) {_block(body, names)}")
            case _:
                raise SyntaxError(f"no CUDA for `{ast.unparse(statement)}`")
    return "\n".join(["{", *lines, "}"])


def _expression(node: ast.expr) -> str:
    match node:
        case ast.Name() | ast.Attribute() | ast.Constant(float()):
            return ast.unparse(node)
        case ast.Constant(int(value)):
            return f"{value}ll"
        case ast.UnaryOp(ast.USub(), operand):
            return f"(-{_expression(operand)})"
        case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)].format(_expression(left), _expression(right))
        case ast.IfExp(test, yes, no):
            return f"({_expression(test)} ? {_expression(yes)} : {_expression(no)})"
        case ast.Subscript(ast.Name(name), index):
            return f"{name}[{_expression(index)}]"
        case ast.Call(ast.Name(name), arguments, []):
            return f"{_TYPES.get(name, name)}({', '.join(map(_expression, arguments))})"
    raise SyntaxError(f"no CUDA for `{ast.unparse(node)}`")
