# Searching and changing the syntax trees of upstream's scripts.

is_expr(x, heads...) = x isa Expr && x.head in heads
is_macro(x, name) = is_expr(x, :macrocall) && last_name(x.args[1]) === Symbol(name)
is_call(x, name) = is_expr(x, :call) && last_name(x.args[1]) === name

"Return `:c` for both `c` and `a.b.c`."
last_name(x::Symbol) = x
last_name(x::QuoteNode) = last_name(x.value)
last_name(x::GlobalRef) = x.name
last_name(x) = is_expr(x, :.) ? last_name(x.args[end]) : nothing

"Return an expression and all its parts, in the order of the source."
function parts_of(x, found=Any[])
    push!(found, x)
    x isa Expr && foreach(part -> parts_of(part, found), x.args)
    found
end

"Return the variables that an expression mentions. The names of fields, like the `b` of `a.b`, are not among them."
names_in(x) = Set{Symbol}(part for part in parts_of(x) if part isa Symbol)

"Apply `change` to every part of an expression, from the leaves up."
rewritten(change, x) = change(x isa Expr ? Expr(x.head, Any[rewritten(change, part) for part in x.args]...) : x)

statements_of(block) = Any[statement for statement in block.args if !(statement isa LineNumberNode)]

"Return the name of the function that a statement defines, or `nothing`."
function defined_function(statement)
    is_expr(statement, :function, :(=)) || return nothing
    signature = statement.args[1]
    while is_expr(signature, :where, :(::))
        signature = signature.args[1]
    end
    is_expr(signature, :call) ? last_name(signature.args[1]) : nothing
end

"Return the variable to which a statement assigns, or `nothing`."
function assigned_variable(statement)
    is_expr(statement, :global, :local, :const) && return assigned_variable(statement.args[1])
    is_expr(statement, :(=)) && statement.args[1] isa Symbol ? statement.args[1] : nothing
end

"Parse a file's text into its top-level statements, without their docstrings."
function parse_statements(text, path)
    parsed = Base.parse_input_line(text; filename=path)
    statements = is_expr(parsed, :toplevel) ? statements_of(parsed) : Any[parsed]
    for statement in statements
        is_expr(statement, :error, :incomplete) && error("$path has a syntax error: $(statement.args[1])")
    end
    Any[is_macro(statement, "@doc") ? statement.args[end] : statement for statement in statements]
end
