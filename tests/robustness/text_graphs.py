"""Writes small GraphDefs as text, as a hostile file would hold them."""

FLOAT, INT, BOOL = "type: DT_FLOAT", "type: DT_INT32", "type: DT_BOOL"
ONE_FLOAT = f"list {{ {FLOAT} }}"


def node(name, op, *inputs, kind="node", **attrs):
    """Attributes are the text of an AttrValue. T is float32 unless given."""
    fields = [f'input: "{each}"' for each in inputs]
    fields += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in ({"T": FLOAT} | attrs).items()]
    return f'{kind} {{ name: "{name}" op: "{op}" {" ".join(fields)} }}\n'


def dims(*sizes):
    return " ".join(f"dim {{ size: {size} }}" for size in sizes)


def const(name, *values, shape=(), dtype="INT32", **options):
    field = {"INT32": "int_val", "INT64": "int64_val", "FLOAT": "float_val", "BOOL": "bool_val"}[dtype]
    listed = " ".join(f"{field}: {value}" for value in values)
    tensor = f"tensor {{ dtype: DT_{dtype} tensor_shape {{ {dims(*shape)} }} {listed} }}"
    return node(name, "Const", dtype=f"type: DT_{dtype}", value=tensor, **options)


def placeholder(name, *sizes, dtype=FLOAT):
    return node(name, "Placeholder", dtype=dtype, shape=f"shape {{ {dims(*sizes)} }}") + "versions { producer: 1000 }\n"


def inner(name, op, *inputs, **attrs):
    return node(name, op, *inputs, kind="node_def", **attrs)


def function(name, body, result, returns="FLOAT"):
    """Of one float tensor, `x`."""
    signature = f'name: "{name}" input_arg {{ name: "x" {FLOAT} }} output_arg {{ name: "y" type: DT_{returns} }}'
    return f'function {{ signature {{ {signature} }} {body} ret {{ key: "y" value: "{result}" }} }}\n'


def func(name):
    return f'func {{ name: "{name}" }}'


def graph(*nodes, functions=()):
    """With the input `x`, a float32 scalar."""
    return (
        placeholder("x")
        + "".join(nodes).replace("versions { producer: 1000 }", "")
        + f"library {{ {''.join(functions)} }}"
    ).encode()


def nested(depth, wrap):
    """The graph `y = f<depth>(x)`, in which f0 negates, and `wrap(callee)` gives each other's body and result."""
    functions = [function("f0", inner("n", "Neg", "x"), "n:y:0")]
    functions += [function(f"f{k + 1}", *wrap(f"f{k}")) for k in range(depth)]
    functions += [function("same", "", "x")]
    test = const("zero", 0, dtype="FLOAT", kind="node_def") + inner("t", "Greater", "x", "zero:output:0")
    functions += [function("positive", test, "t:z:0", "BOOL")]
    return graph(node("y", f"f{depth}", "x"), functions=functions)


def call(callee):
    return inner("c", "PartitionedCall", "x", f=func(callee), Tin=ONE_FLOAT, Tout=ONE_FLOAT), "c:output:0"


def two_calls(callee):
    return inner("a", callee, "x") + inner("b", callee, "a:y:0"), "b:y:0"


def branch(callee):
    branches = {"then_branch": func(callee), "else_branch": func("same")}
    return inner("c", "If", "x", "x", Tcond=FLOAT, Tin=ONE_FLOAT, Tout=ONE_FLOAT, **branches), "c:output:0"


def loop(callee):
    return inner("c", "While", "x", T=ONE_FLOAT, cond=func("positive"), body=func(callee)), "c:output:0"


def endless_loop(body, result):
    """`y` never comes if `x` is positive and the body keeps it so."""
    test = const("zero", 0, dtype="FLOAT", kind="node_def") + inner("t", "Greater", "x", "zero:output:0")
    return [function("positive", test, "t:z:0", "BOOL"), function("body", body, result)]
