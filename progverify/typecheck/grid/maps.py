"""Desugars a `map` into params, grids and a `start` routine."""

from progverify.errors import InputError, Position
from progverify.syntax import nodes, world_nodes
from progverify.syntax.world_nodes import Map

ROBOT_DIRECTIONS = {"^": "north", ">": "east", "v": "south", "<": "west"}
LEGEND = "use ^ > v < for the robot, # wall, . empty, 1-9 markers, ? wall or empty, * empty or one"
# The names that a map defines. Its desugaring also declares `map.*` names, which are not valid
# identifiers in a spec.
MAP_DEFINED_NAMES = {"wall", "markers", "row", "col", "facing"}
_INDICES = ("r", "c")


def _get_cell_position(map_node: Map, row: int, column: int) -> Position:
    source, offset = map_node.row_positions[row] if map_node.row_positions else map_node.position
    return Position(source, offset + 1 + column)


def _find_robot(map_node: Map) -> tuple[int, int, str]:
    robots = []
    for row, text in enumerate(map_node.rows):
        if len(text) != (width := len(map_node.rows[0])):
            message = f"this row has {len(text)} cells, and the first has {width}"
            raise InputError(message, _get_cell_position(map_node, row, min(len(text), width)))
        for column, char in enumerate(text):
            if char.lower() in ROBOT_DIRECTIONS:
                robots.append((row, column, ROBOT_DIRECTIONS[char.lower()]))
            elif char not in "#.?*0123456789":
                raise InputError(
                    f"a map has no `{char}`", _get_cell_position(map_node, row, column), LEGEND
                )
    if not robots:
        raise InputError(
            "this map has no robot", map_node.position, "mark its cell with ^, >, v or <"
        )
    if len(robots) > 1:
        raise InputError(
            "this map has a second robot", _get_cell_position(map_node, *robots[1][:2])
        )
    return robots[0]


def desugar_map(map_node: Map) -> list[nodes.Node]:
    """Put all map-specific data in params and cell matrices, so a new map needs no compilation."""
    row, column, facing = _find_robot(map_node)
    position = map_node.position

    def make_param(name: str, value: nodes.Expr) -> nodes.Node:
        return nodes.Variable(name, "param", None, value, position=position, name_position=position)

    def make_grid(name: str, cell_type: nodes.Type, values: dict[str, int]) -> nodes.Node:
        matrix = tuple(tuple(values.get(char, 0) for char in text) for text in map_node.rows)
        return world_nodes.Grid(
            name, _INDICES, cell_type, matrix, position=position, name_position=position
        )

    def make_cell(name: str) -> nodes.Cell:
        return nodes.Cell(
            name,
            nodes.Name("r", position=position),
            nodes.Name("c", position=position),
            position=position,
        )

    def make_choose_cells(name: str, value: nodes.Expr) -> nodes.Node:
        store = world_nodes.Store(make_cell(name), value, position=position)
        return world_nodes.ChooseCells(
            None, _INDICES, make_cell(f"map.{name}"), store, position=position
        )

    statements = [
        *(
            nodes.Assignment(
                name,
                nodes.Name(f"map.{name}", position=position),
                position=position,
                name_position=position,
            )
            for name in ("row", "col", "facing")
        ),
        make_choose_cells("wall", nodes.Boolean(True, position=position)),
        make_choose_cells("markers", nodes.Integer(1, position=position)),
    ]
    return [
        make_param("height", nodes.Integer(len(map_node.rows), position=position)),
        make_param("width", nodes.Integer(len(map_node.rows[0]), position=position)),
        make_param("map.row", nodes.Integer(row, position=position)),
        make_param("map.col", nodes.Integer(column, position=position)),
        make_param("map.facing", nodes.Name(facing, position=position)),
        make_grid("wall", nodes.BOOL, {"#": 1}),
        make_grid("markers", nodes.INT, {str(count): count for count in range(10)}),
        make_grid("map.wall", nodes.BOOL, {"?": 1}),
        make_grid("map.markers", nodes.BOOL, {"*": 1}),
        world_nodes.Routine("", "start", nodes.Block(tuple(statements)), position=position),
    ]


def expand_maps(statements: tuple[nodes.Node, ...]) -> list[nodes.Node]:
    """Desugar each map, which replaces every `start` routine before it."""
    expanded: list[nodes.Node] = []
    for statement in statements:
        if not isinstance(statement, Map):
            expanded.append(statement)
            continue
        declared = {
            node.name for node in expanded if isinstance(node, nodes.Variable | world_nodes.Grid)
        }
        if not declared >= MAP_DEFINED_NAMES:
            raise InputError(
                "a map needs Karel's world", statement.position, "put `use karel` above it"
            )
        start_routines = [
            node for node in expanded if isinstance(node, world_nodes.Routine) and not node.name
        ]
        if conflicts := _collect_assigned_names(*start_routines) & (declared - MAP_DEFINED_NAMES):
            name = min(conflicts)
            message = f"this task sets `{name}` in `start`, so it cannot take a map"
            raise InputError(message, statement.position)
        expanded = [node for node in expanded if node not in start_routines]
        expanded += desugar_map(statement)
    return expanded


def _collect_assigned_names(*statements: nodes.Node) -> set[str]:
    names = set()
    for statement in statements:
        match statement:
            case nodes.Assignment(name) | world_nodes.Store(nodes.Cell(name)):
                names.add(name)
            case world_nodes.Choose(binders):
                names |= {binder.name for binder in binders}
            case world_nodes.ChooseCells(store=store):
                names |= _collect_assigned_names(store)
            case world_nodes.Routine(block=block) | world_nodes.Branch(block=block):
                names |= _collect_assigned_names(*block.statements)
    return names
