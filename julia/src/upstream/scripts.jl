# Loading the definitions of one of upstream's experiment scripts, without running its experiment.

"""
A script whose definitions live in a module of their own.

`sources` has the text of each of its files. `settings` are the keywords to which its `fit` gives a number, such as
`patience`. `fit_source` is the definition of that `fit`. `draws` caches what its `sample_params` has returned.
"""
struct Script
    scope::Module
    sources::Dict{String,String}
    settings::Vector{Symbol}
    fit_source::Expr
    is_two_stage::Bool
    draws::Vector{Any}
end

const SCRIPTS = Dict{String,Script}()
const SETTINGS = Dict{Symbol,Any}()  # what the present run gives to the settings of a script
const CAUGHT = Ref{Any}(nothing)  # the last error that a script has caught
const TIME_SETTING = :max_train_time
# What a script finds on its command line. With one seed, it does not share out its time among several.
const COMMAND_LINE = Dict("max_seed" => 1, "dataset" => "iris", "contamination" => 0.0, "tab_name" => "vae_AUC_tabular")
# maf.jl, real_nvp.jl and ocsvm.jl define one of these names and then use the other.
const TYPOS = Dict(:parameter_rng => :parameters_rng)

"Return the names of the scripts in a folder, each with whether this Julia has loaded the models that it uses."
function list_scripts(library, folder)
    found = Dict{String,Any}()
    for file in (isdir(folder) ? readdir(folder) : String[])
        endswith(file, ".jl") && isfile(joinpath(folder, file)) || continue
        text = read(joinpath(folder, file), String)
        occursin(r"sample_params|\binclude\(", text) || continue
        used = (Symbol(each[1]) for each in eachmatch(r"GenerativeAD\.Models\.(\w+)", text))
        found[file[1:end-3]] = is_whole(library) || all(name -> isdefined(library.Models, name), used)
    end
    found
end

"Return the script at `path`. It is loaded again if one of its files has changed."
function load_script(library, path)
    known = get(SCRIPTS, path, nothing)
    is_current(source) = isfile(source.first) && read(source.first, String) == source.second
    known !== nothing && all(is_current, known.sources) && return known

    scope, sources = Module(:Script), Dict{String,String}()
    Core.eval(scope, :(const GenerativeAD = $library))
    statements = Any[rewritten(adapted, statement) for statement in read_statements(scope, path, sources)]
    definitions, main = split_at_main_block(statements)
    for name in (:sample_params, :fit)
        name in map(defined_function, definitions) || error("$path defines no function $name")
    end
    settings, fit_source = Symbol[], nothing
    for statement in definitions
        if defined_function(statement) === :fit
            fit_source = statement
            statement = rewritten(part -> with_hooks(part, settings), statement)
        end
        evaluate(library, scope, statement)
    end
    Core.eval(scope, preparation(main))
    is_two_stage = any(part -> is_call(part, :load_encoding), parts_of(main))
    SCRIPTS[path] = Script(scope, sources, unique(settings), fit_source, is_two_stage, Any[])
end

"Return a file's statements, with those of the files that it includes in their places."
function read_statements(scope, path, sources)
    sources[path] = read(path, String)
    statements = Any[]
    for statement in parse_statements(sources[path], path)
        if is_call(statement, :include)
            uses_project = !isdisjoint(names_in(statement), (:projectdir, :scriptsdir, :srcdir))
            uses_project && Core.eval(scope, :(using DrWatson: projectdir, scriptsdir, srcdir))
            included = normpath(dirname(path), Core.eval(scope, statement.args[end]))
            append!(statements, read_statements(scope, included, sources))
        else
            push!(statements, statement)
        end
    end
    statements
end

"Mend a known typo, and keep a script's `edit_params` from replacing that of the other scripts."
function adapted(x)
    x isa Symbol && return get(TYPOS, x, x)
    x == :(GenerativeAD.edit_params) && return :edit_params
    is_expr(x, :(:)) ? Expr(:(:), filter(name -> name != Expr(:., :edit_params), x.args)...) : x
end

"Separate the statements that set a script up from those that run its experiment. The latter are returned as a block."
function split_at_main_block(statements)
    runners = Set([:fit, :sample_params])  # these, and the functions that call them, belong to the experiment
    runs(statement) = any(part -> is_expr(part, :call) && part.args[1] in runners, parts_of(statement))
    definitions, main, started = Any[], Any[], false
    for statement in statements
        name = defined_function(statement)
        if name !== nothing
            push!(definitions, statement)
            name in runners || !runs(statement.args[2]) || (push!(runners, name); push!(main, statement.args[2]))
        elseif :PROGRAM_FILE in names_in(statement)
            push!(main, statement)  # a script that includes this one may go on with definitions of its own
        else
            started |= runs(statement)
            push!(started ? main : definitions, statement)
        end
    end
    definitions, Expr(:block, main...)
end

"Evaluate one statement of a script, unless it only serves a program that is run from the command line."
function evaluate(library, scope, statement)
    if is_expr(statement, :using, :import)
        foreach(path -> load_package(library, scope, statement.head, path), statement.args)
    elseif is_macro(statement, "@add_arg_table!") || is_macro(statement, "@add_arg_table")
        Core.eval(scope, :(parse_args(_...) = $(command_line(scope, statement.args[end]))))
    elseif !is_macro(statement, "@quickactivate") && !is_call(statement, :quickactivate)
        Core.eval(scope, rewritten(x -> is_call(x, :ArgParseSettings) ? nothing : x, statement))
    end
end

function load_package(library, scope, keyword, path)
    path = deepcopy(path)
    names = (is_expr(path, :(:)) ? path.args[1] : path).args
    names[1] === :ArgParse && return
    is_expr(path, :(:)) && length(path.args) == 1 && return  # it imported only `edit_params`
    names[1] === :GenerativeAD && pushfirst!(names, :.)
    if !is_whole(library) && names[1] !== :. && Base.find_package(String(names[1])) === nothing
        names[1] in (:DrWatson, :PyCall) && return  # every script names these, for its folders and its Bayesian search
        error("it uses the package $(names[1]), which $(dirname(Base.active_project())) lacks. " *
              "Add it to that project, or give a Julia 1.6 as --julia or PYQAD_JULIA.")
    end
    Core.eval(scope, Expr(keyword, path))
end

"Return the values of a script's arguments: their defaults in its table for ArgParse, or those of `COMMAND_LINE`."
function command_line(scope, table)
    values, name = Dict{String,Any}(), ""
    # The parser takes an argument's name for the docstring of the line after it.
    entries = (is_macro(entry, "@doc") ? entry.args[3:end] : [entry] for entry in statements_of(table))
    for entry in Iterators.flatten(entries)
        if entry isa String || is_expr(entry, :tuple)
            name = String(lstrip(entry isa String ? entry : entry.args[1], '-'))
        elseif assigned_variable(entry) === :default
            values[name] = Core.eval(scope, entry.args[2])
        elseif entry == :(action = :store_true) || entry == :(action = :store_false)
            values[name] = entry.args[2].value === :store_false
        end
    end
    merge(values, COMMAND_LINE)
end

"Within `fit`, let a run replace the settings, and remember the errors that the script would hide."
function with_hooks(x, settings)
    if is_expr(x, :try) && x.args[3] !== false
        error = x.args[2] === false ? gensym() : x.args[2]
        return Expr(:try, x.args[1], error, Expr(:block, :($remember_error($error)), x.args[3]), x.args[4:end]...)
    end
    is_expr(x, :call, :parameters, :tuple) || return x
    entries = map(x.args) do entry
        is_expr(entry, :kw, :(=)) && entry.args[1] isa Symbol || return entry
        name, value = entry.args
        (value isa Real && !(value isa Bool)) || name === TIME_SETTING || return entry
        push!(settings, name)
        Expr(entry.head, name, :($get($SETTINGS, $(QuoteNode(name)), $value)))
    end
    Expr(x.head, entries...)
end

remember_error(error) = error isa InterruptException ? throw(error) : (CAUGHT[] = error)

"""
Return the definition of a function that changes the data and the parameters as the main block does before it fits.

Some scripts add `idim` to the parameters only there, and pidforest.jl removes the constant features.
"""
function preparation(main)
    steps = Any[]
    for part in parts_of(main)
        is_call(part, :fit) && break
        variable = assigned_variable(part)
        variable in (:data, :parameters) && is_expr(part, :(=)) || continue
        used = names_in(part.args[2])
        variable in used && !(:edit_params in used) && push!(steps, part)
    end
    :(function pyqad_prepare(data, parameters, seed)
        $(steps...)
        data, parameters
    end)
end

"""
Return the parameters of each score that `fit` would return, without training. This evaluates the last statement of
`fit` and the assignments that it needs, with the score functions left out. It throws if they need the trained model.
"""
function foresee_scores(script::Script, parameters)
    body = statements_of(rewritten(x -> is_expr(x, :->) ? nothing : x, script.fit_source.args[2]))
    returned = pop!(body)
    scores = (is_expr(returned, :return) ? returned.args[1] : returned).args[2]
    kept, needed = Any[scores], names_in(scores)
    for statement in reverse(body)
        if assigned_variable(statement) in needed || defined_function(statement) in needed
            pushfirst!(kept, statement)
            union!(needed, names_in(statement))
        elseif scores isa Symbol && scores in names_in(statement)
            error("the scores are collected step by step")
        end
    end
    signature = Expr(:tuple, script.fit_source.args[1].args[2:end]...)
    arguments = fit_arguments(script, nothing, parameters)
    last.(collect(Base.invokelatest(Core.eval(script.scope, Expr(:->, signature, Expr(:block, kept...))), arguments...)))
end

# The third argument of a two-stage script only adds to the names of its files.
fit_arguments(script::Script, data, parameters) = script.is_two_stage ? (data, parameters, NamedTuple()) : (data, parameters)
