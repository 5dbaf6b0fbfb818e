"""Karel programs: the AST, the token form and the indented form."""
