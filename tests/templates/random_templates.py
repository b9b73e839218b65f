"""Seeded random expressions and layouts. Many are wrong on purpose, and must fail."""

VARIABLES = {
    "zero": 0,
    "one": 1,
    "three": 3,
    "minus": -2,
    "half": 2.5,
    "small": 1e-7,
    "yes": True,
    "null": None,
    "blank": "",
    "word": "a",
    "digits": "12",
    "text": " Straße, a\u00a0ΟΔΟΣ 🦙\n<it's> a-b ",
    "pattern": "%s|{}|",
    "empty": [],
    "numbers": [3, 1, 2.0, 1],
    "words": ["b", "A", "a", ""],
    "record": {"b": 1, "a": [None, "x"], "items": 2},
    "records": [{"a": 2, "b": "x"}, {"a": 1}, {"a": 2, "b": None}],
}
ATOMS = [*VARIABLES, "missing", "(text|safe)"]


def _forms(text):
    return [form.strip() for form in text.replace("\n", ";").split(";") if form.strip()]


# Each $ stands for an expression.
FORMS = _forms("""
    $ + $; $ - $; $ * $; $ / $; $ // $; $ % $; $ ~ $; -$; +$; $ ** three; $ + $ * $; $ ~ $ + $
    $ == $; $ != $; $ < $; $ >= $; $ <= $ < $; $ in $; $ not in $; not $; not $ == $
    $ and $; $ or $; $ or $ and $; $ if $; $ if $ else $; [$, $]; ($, $); ($,); {$: $}
    $[$]; $[$:]; $[:$]; $[$:$:$]; $[::-1]; $.a; $.0; $['b']; $.get($); $.get($, $)
    $.items()|list; $.keys()|list; $.values()|list; $.count($); $.index($); dict($, z=$)
    $.strip(); $.lstrip($); $.rstrip($); $.split(); $.split($); $.rsplit($, $); $.splitlines()
    $.split(none, $); $.startswith($); $.endswith(($, $)); $.find($); $.rfind($); $.upper()
    $.title(); $.capitalize(); $.replace($, $); $.join($); $.partition($); $.rpartition($)
    $.format($); $.zfill($); $.rjust($); $.isdigit(); $.isalpha(); $.removeprefix($)
    $|abs; $|batch(2)|list; $|capitalize; $|center($); $|default($); $|default($, true); $|dictsort
    $|e; $|first; $|float; $|format($); $|groupby('a')|map('list')|list; $|string|indent; $|int
    $|string|indent(2, $, $); $|items|list; $|join; $|join($); $|last; $|length; $|list; $|lower
    $|map('string')|list; $|map(attribute='a')|list; $|max; $|min; $|reject|list; $|replace($, $)
    $|reverse|list; $|round; $|round(1, 'floor'); $|safe; $|select('odd')|list; $|slice(2)|list
    $|selectattr('a', 'eq', $)|list; $|rejectattr('b')|list; $|sort; $|sort(attribute='a')
    $|sort(reverse=true); $|string; $|sum; $|title; $|tojson; $|tojson(indent=1); $|trim; $|upper
    $|tojson(true, sort_keys=true); $|truncate(9); $|unique|list; $|urlencode; $|wordcount
    $ is defined; $ is none; $ is string; $ is number; $ is integer; $ is float; $ is boolean
    $ is mapping; $ is iterable; $ is sequence; $ is even; $ is true; $ is lower; $ is escaped
    $ is in $; $ is not gt($); $ is divisibleby $; range($)|list; range($, $, $)|list
""")


def expression(random, depth):
    if depth == 0 or random.random() < 0.2:
        return random.choice(ATOMS)
    first, *rest = random.choice(FORMS).split("$")
    return "(" + first + "".join(expression(random, depth - 1) + part for part in rest) + ")"


def layout(random, depth):
    """Text, white space and tags with every kind of white-space control."""

    def tag(opening, inside, closing):
        before, after = random.choices(["", "", "-", "+"], k=2)
        if opening == "{{" or inside == "raw ":
            after = after.strip("+")
        return f"{opening}{before} {inside} {after}{closing}"

    def text():
        return "".join(random.choices([" ", "\t", "\n", "\r\n", "\r", "\u00a0", "x", "}"], k=3))

    def block(name, rest=""):
        inner = layout(random, depth - 1)
        return tag("{%", f"{name} {rest}", "%}") + inner + tag("{%", f"end{name}", "%}")

    pieces = [text, text, lambda: tag("{{", "one", "}}"), lambda: tag("{#", "note", "#}")]
    if depth > 0:
        pieces += [lambda: block("if", "yes"), lambda: block("for", "i in digits")]
        pieces += [lambda: block("raw")]
    return "".join(random.choice(pieces)() for _ in range(4))


def program(random, depth):
    """Blocks that read and assign a few names, to try the rules of scope."""

    def name():
        return random.choice(["one", "word", "x"])

    def body():
        return program(random, depth - 1)

    pieces = [
        lambda: f"{{{{ {name()} }}}},",
        lambda: f"{{% set {name()} = {random.randrange(100)} %}}",
        lambda: f"{{% set {name()} = {name()} ~ '+' %}}",
    ]
    if depth > 0:
        pieces += [
            lambda: f"{{% if {name()} %}}{body()}{{% else %}}{body()}{{% endif %}}",
            lambda: f"{{% for {name()} in digits %}}{body()}{{% endfor %}}",
            lambda: f"{{% for i in empty %}}{{% else %}}{body()}{{% endfor %}}",
            lambda: f"{{% with {name()} = {name()} %}}{body()}{{% endwith %}}",
            lambda: f"{{% set {name()} %}}{body()}{{% endset %}}",
            lambda: f"{{% filter upper %}}{body()}{{% endfilter %}}",
            lambda: f"{{% macro m({name()}) %}}{body()}{{% endmacro %}}{{{{ m(7) }}}}",
        ]
    return "".join(random.choice(pieces)() for _ in range(3))
