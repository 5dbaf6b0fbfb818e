"""Type-checks the statements that initialize a grid world and implement its actions."""

from dataclasses import replace

from progverify.errors import InputError, suggest_name
from progverify.syntax import nodes, typed, typed_world, world_nodes
from progverify.syntax.limits import MAX_BLOCK_DEPTH
from progverify.syntax.nodes import BOOL, INT, REAL
from progverify.syntax.typed import Binding, Symbol, SymbolKind
from progverify.syntax.typed_world import Conditional, GridStatement, GridStatements
from progverify.typecheck.declarations import make_redeclaration_error
from progverify.typecheck.grid.declarations import GridDeclarations
from progverify.typecheck.grid.expressions import REWARD, STATEMENT
from progverify.typecheck.scope import Scope

TRUE = typed.Literal(BOOL, nodes.Boolean(True), True)


def build_read(symbol: Symbol) -> typed.Read:
    return typed.Read(symbol.type, nodes.Name(symbol.name, position=symbol.position), symbol)


class StatementChecker:
    """Checks one block. Its `let`s are mutable, and are in scope until its closing brace."""

    def __init__(
        self,
        declarations: GridDeclarations,
        is_start: bool,
        names: dict[str, Symbol] | None = None,
        depth: int = 0,
    ) -> None:
        self.declarations = declarations
        self.type_checker = declarations.type_checker
        self.is_start = is_start
        self.names = dict(names or {})
        self.depth = depth
        self.scope = Scope(STATEMENT, self.names)

    def check_block(self, block: nodes.Block) -> GridStatements:
        if self.depth > MAX_BLOCK_DEPTH:
            raise InputError(f"blocks are nested more than {MAX_BLOCK_DEPTH} deep", block.position)
        typed_statements: list[GridStatement] = []
        allows_else = False
        for statement in block.statements:
            if isinstance(statement, world_nodes.Branch) and statement.keyword.startswith("else"):
                if not allows_else or not isinstance(
                    conditional := typed_statements.pop(), Conditional
                ):
                    raise InputError("this `else` follows no `if`", statement.position)
                typed_statements.append(
                    Conditional((*conditional.arms, self._check_arm(statement)))
                )
            else:
                typed_statements += self.check_statement(statement)
            allows_else = isinstance(statement, world_nodes.Branch) and statement.keyword.endswith(
                "if"
            )
        return tuple(typed_statements)

    def _check_arm(self, statement: world_nodes.Branch) -> tuple[typed.Expr, GridStatements]:
        body_checker = StatementChecker(
            self.declarations, self.is_start, self.names, self.depth + 1
        )
        return self._check_condition(statement.condition, self.scope), body_checker.check_block(
            statement.block
        )

    def _check_condition(self, expr: nodes.Expr | None, scope: Scope) -> typed.Expr:
        return self.type_checker.check_expression(expr, scope, BOOL) if expr else TRUE

    def check_statement(self, statement: nodes.Node) -> GridStatements:
        check, scope = self.type_checker.check_expression, self.scope
        match statement:
            case nodes.Let():
                value = check(statement.value, scope)
                return (Binding(self._declare_local(statement, value.type), value),)
            case nodes.Assignment():
                symbol = self._resolve_assignment_target(statement)
                return (Binding(symbol, check(statement.value, scope, symbol.type)),)
            case world_nodes.Store(cell):
                grid = self.type_checker.resolve_grid(cell, scope)
                row, column = (check(index, scope, INT) for index in (cell.row, cell.column))
                return (
                    typed_world.Store(grid, row, column, check(statement.value, scope, grid.type)),
                )
            case world_nodes.Branch("while"):
                return (typed_world.Loop(*self._check_arm(statement)),)
            case world_nodes.Branch():
                return (Conditional((self._check_arm(statement),)),)
            case world_nodes.Choose():
                return self._check_choose(statement)
            case world_nodes.ChooseCells():
                return (self._check_choose_cells(statement),)
        assert isinstance(statement, nodes.Clause)
        if self.is_start:
            raise InputError(
                f"`{statement.keyword}` belongs to an action, not to `start`", statement.position
            )
        if statement.keyword == "fail when":
            set_failed = (Binding(self.declarations.failed, TRUE),)
            return (Conditional(((self._check_condition(statement.value, scope), set_failed),)),)
        amount = check(statement.value, replace(scope, context=REWARD), REAL)
        return (typed_world.AddReward(amount, statement.keyword == "cost"),)

    def _declare_local(self, statement: nodes.NamedStatement, value_type: nodes.Type) -> Symbol:
        if statement.name in self.names:
            raise make_redeclaration_error(
                statement.name, statement.name_position, self.names[statement.name].position
            )
        self.declarations.require_undeclared(statement.name, statement.name_position)
        self.names[statement.name] = Symbol(
            statement.name, SymbolKind.LET, value_type, statement.name_position
        )
        return self.names[statement.name]

    def _resolve_assignment_target(self, statement: nodes.NamedStatement) -> Symbol:
        declarations, name = self.declarations, statement.name
        symbol = self.names.get(name) or declarations.resolve_symbol(name, statement.name_position)
        if symbol is None:
            hint = suggest_name(name, [*self.names, *declarations.nodes_by_name])
            raise InputError(
                f"unknown name `{name}`; a new one needs `let`", statement.name_position, hint
            )
        if name in declarations.reserved_names:
            raise InputError(
                f"`{name}` is {declarations.reserved_names[name]}", statement.name_position
            )
        if symbol.kind not in (SymbolKind.STATE, SymbolKind.LET):
            raise InputError(
                f"the {symbol.kind} `{name}` cannot be assigned", statement.name_position
            )
        return symbol

    def _check_choose(self, statement: world_nodes.Choose) -> GridStatements:
        binders, choice_symbols = [], {}
        for index, binder in enumerate(statement.binders):
            if binder.name in choice_symbols:
                raise InputError(f"`{binder.name}` is listed twice", binder.position)
            choice_symbols[binder.name] = Symbol(binder.name, SymbolKind.LET, INT, binder.position)
            binders.append(
                (
                    choice_symbols[binder.name],
                    *self._check_binder_bounds(binder, index, len(statement.binders)),
                )
            )
        where = self._check_condition(
            statement.where, Scope(STATEMENT, self.names | choice_symbols)
        )
        typed_statements: list[GridStatement] = [
            typed_world.Choose(tuple(binders), where, statement.position)
        ]
        for binder in statement.binders:
            is_declared = (
                binder.name in self.names or binder.name in self.declarations.nodes_by_name
            )
            symbol = (
                self._resolve_assignment_target(binder)
                if is_declared
                else self._declare_local(binder, INT)
            )
            if symbol.type != INT:
                raise InputError(
                    f"`choose` gives ints, and `{binder.name}` is not one", binder.position
                )
            typed_statements.append(Binding(symbol, build_read(choice_symbols[binder.name])))
        return tuple(typed_statements)

    def _check_binder_bounds(
        self, binder: world_nodes.Binder, index: int, binder_count: int
    ) -> tuple[typed.Expr, typed.Expr]:
        if binder.range and binder.range.high:
            low, high = binder.range.low, binder.range.high
        elif binder_count == 2:
            size = nodes.Name(
                self.type_checker.resolve_extent(binder)[index].name, position=binder.position
            )
            low, high = nodes.Integer(0), nodes.Chain((size, nodes.Integer(1)), ("-",))
        else:
            hint = f"write `{binder.name} in low..high`, or `r, c` for a cell"
            raise InputError(f"`{binder.name}` needs a range", binder.position, hint)
        typed_low = self.type_checker.check_expression(low, self.scope, INT)
        typed_high = self.type_checker.check_expression(high, self.scope, INT)
        return typed_low, typed_high

    def _check_choose_cells(self, statement: world_nodes.ChooseCells) -> typed_world.ChooseCells:
        cell = statement.store.cell
        if (cell.row, cell.column) != tuple(map(nodes.Name, statement.indices)):
            hint = f"write `{cell.name}[{', '.join(statement.indices)}]`"
            raise InputError("this must store to the cells that are chosen", cell.position, hint)
        indices, cell_scope = self.type_checker.bind_cell_indices(statement.indices, self.scope)
        grid = self.type_checker.resolve_grid(cell, self.scope)
        return typed_world.ChooseCells(
            self.type_checker.check_expression(statement.count, self.scope, INT)
            if statement.count
            else None,
            indices,
            self._check_condition(statement.where, cell_scope),
            grid,
            self.type_checker.check_expression(statement.store.value, self.scope, grid.type),
            statement.position,
        )
