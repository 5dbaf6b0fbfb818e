"""Prints the vectors of a network as array expressions, with a `let` for each layer."""

from collections import Counter
from collections.abc import Sequence

from progverify.domains.intervals import Array
from progverify.importers.definitions import Definitions
from progverify.importers.network import (
    Constant,
    Elementwise,
    Input,
    Product,
    Selection,
    Vector,
    check_limits,
    list_operands,
    sort_vectors,
)
from progverify.importers.target import build_sensor_value
from progverify.syntax import nodes
from progverify.syntax.nodes import Expr
from progverify.syntax.typed import Symbol
from progverify.transforms.holes import build_numeral


def _build_row(values: Array) -> Expr:
    """`repr` gives the shortest text that reads back as the same float64."""
    spellings = [repr(value + 0.0).removesuffix(".0") for value in values.tolist()]
    return nodes.build_numeric_row(spellings)


class NetworkPrinter:
    """Adds to `definitions` the statements that compute `roots` from `sensors`."""

    def __init__(
        self, roots: Sequence[Vector], sensors: Sequence[Symbol], definitions: Definitions
    ) -> None:
        check_limits(vectors := sort_vectors(roots))
        self._roots, self._sensors, self._definitions = roots, sensors, definitions
        self._use_counts = Counter(item for vector in vectors for item in list_operands(vector))
        self._names: dict[Vector, nodes.Name] = {}
        self._name_counts: Counter[str] = Counter()

    def define_vector(self, vector: Vector) -> nodes.Name:
        """The name of a `let` that holds `vector`."""
        if vector not in self._names:
            value = self._build_operation(vector)
            if isinstance(vector, Input):
                name = "x"
            else:
                name = "y" if vector in self._roots else self._number_name("h")
            self._names[vector] = self._definitions.add_let(name, value)
        return self._names[vector]

    def build_element(self, vector: Vector, index: int) -> Expr:
        match vector:
            case Input():
                return build_sensor_value(self._sensors[index])
            case Constant():
                return build_numeral(vector.values[index])
            case Selection():
                offset = vector.indices[index]
                for source in vector.sources:
                    if offset < source.size:
                        return self.build_element(source, offset)
                    offset -= source.size
        return nodes.Name(nodes.format_element_name(self.define_vector(vector).name, index))

    def _number_name(self, prefix: str) -> str:
        self._name_counts[prefix] += 1
        return f"{prefix}{self._name_counts[prefix]}"

    def _build_operand(self, vector: Vector, is_bias: bool = False) -> Expr:
        if isinstance(vector, Constant):
            if (vector.values == vector.values[0]).all():
                return build_numeral(vector.values[0])
            name = f"b{self._name_counts['W']}" if is_bias else self._number_name("c")
            return self._definitions.add_constant(name, _build_row(vector.values))
        if isinstance(vector, Input) or self._use_counts[vector] > 1 or vector in self._roots:
            return self.define_vector(vector)
        return self._build_operation(vector)

    def _build_operation(self, vector: Vector) -> Expr:
        match vector:
            case Product():
                source = self.define_vector(vector.source)
                matrix = nodes.Array(tuple(map(_build_row, vector.weights)))
                weights = self._definitions.add_constant(self._number_name("W"), matrix)
                return nodes.Chain((weights, source), ("@",))
            case Elementwise(operator=operator):
                is_bias = operator == "+" and isinstance(vector.operands[0], Product)
                operands = tuple([self._build_operand(item, is_bias) for item in vector.operands])
                if operator.isalpha():
                    return nodes.Call(operator, operands)
                return nodes.Chain(operands, (operator,))
        return nodes.build_array(
            [self.build_element(vector, index) for index in range(vector.size)]
        )
