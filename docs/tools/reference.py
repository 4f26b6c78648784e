"""Writes docs/reference.md from the outline beside this file. `make reference` runs it.

A line `::: dotted.path` of the outline becomes that name's signature and docstring. A class
brings its public members, or only those in `members: [...]`, and `heading:` renames it. The
source is parsed and not imported, so no optional library is needed.
"""

import ast
import re
import textwrap
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
OUTLINE = Path(__file__).with_suffix(".md")
PAGE = ROOT / "docs/reference.md"
NOTICE = "<!-- Do not edit. `make reference` writes this from docs/tools/reference.md. -->\n\n"
ENTRY = re.compile(r"(?m)^::: (\S+)\n((?:    .*\n)*)")
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# Defaults that the source gives by a private name.
DEFAULTS = {"_TEN_MINUTES": "'10 minutes'", "_THREE": "3", "NORMAL_CLOSURE": "1000"}


def entries():
    """The outline's options, by dotted path."""
    return {path: _options(lines) for path, lines in ENTRY.findall(OUTLINE.read_text())}


def render():
    text = ENTRY.sub(lambda found: _entry(found[1], _options(found[2])), OUTLINE.read_text())
    titles = re.findall(r"(?m)^## (.*)", text)
    links = [f"[{title}](#{title.lower().replace(' ', '-')})" for title in titles]
    return NOTICE + text.replace("\n## ", "\n" + " ·\n".join(links) + "\n\n## ", 1)


def _options(lines):
    options = dict(re.findall(r"(\w+): (.*)", lines))
    if "members" in options:
        options["members"] = re.findall(r"\w+", options["members"])
    return options


def _entry(path, options):
    module, _, name = path.rpartition(".")
    module, node, doc = _find(module, name)
    parts = [f"### {options.get('heading', name)}"]
    if isinstance(node, FUNCTIONS):
        parts.append(_signature(name, node))
    elif isinstance(node, ast.ClassDef) and options.get("constructor"):
        parts.append(_signature(name, _constructor(module, node)))
    parts.append(_markdown(doc, path))
    if isinstance(node, ast.ClassDef):
        parts += _class(options.get("heading", name), module, node, options)
    return "\n\n".join(parts) + "\n"


def _class(title, module, cls, options):
    members = _members(module, cls, inherited=options.get("inherited"))
    described = re.findall(r"(?m)^    (\w+): ", ast.get_docstring(cls))
    twins = {name for name, (node, _) in members.items() if _is_async_twin(node)}
    public = [name for name in members if name[0] != "_" and name not in {*described, *twins}]
    for name in options.get("members", sorted(public) if options.get("inherited") else public):
        node, doc = members[name]
        if not doc and not isinstance(node, FUNCTIONS):
            continue  # A field that the class's own text or signature explains.
        yield f"#### {title}.{name}"
        if isinstance(node, FUNCTIONS) and not _is_decorated(node, "property"):
            yield _signature(name, node)
        twin = f"\n\nAsync: `a{name}`." if f"a{name}" in twins else ""
        yield _markdown(doc, f"{title}.{name}") + twin


def _members(module, cls, inherited):
    members = {}
    for base in cls.bases if inherited else []:
        if isinstance(base, ast.Name) and (found := _find(module, base.id)):
            members |= _members(*found[:2], inherited)
    return members | _definitions(cls.body)


def _constructor(module, cls):
    members = _members(module, cls, inherited=True)
    if "__init__" in members:
        return members["__init__"][0]
    fields = [node for node, _ in members.values() if isinstance(node, ast.AnnAssign)]
    listed = ", ".join(
        ast.unparse(field.target) + (f"={ast.unparse(field.value)}" if field.value else "")
        for field in fields
    )
    star = "*, " if _is_decorated(cls, "kw_only=True") else ""
    return ast.parse(f"def init({star}{listed}): ...").body[0]


def _find(module, name):
    """The module that defines a name, its node and its docstring. None for another library's."""
    if not module.startswith("django_agents") or name not in _module(module):
        return None
    node, doc = _module(module)[name]
    if isinstance(node, ast.ImportFrom):
        return _find(node.module, next(a.name for a in node.names if name == (a.asname or a.name)))
    return module, node, doc


@cache
def _module(name):
    path = ROOT.joinpath(*name.split("."))
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return _definitions(ast.parse(path.read_text()).body)


def _definitions(body):
    found = {}
    for node, following in zip(body, [*body[1:], None], strict=True):
        match node:
            case ast.If() | ast.With():
                found |= _definitions(node.body)
            case ast.ImportFrom():
                found |= {alias.asname or alias.name: (node, None) for alias in node.names}
            case ast.ClassDef() | ast.FunctionDef() | ast.AsyncFunctionDef():
                if not _is_decorated(node, ".setter"):
                    found[node.name] = node, ast.get_docstring(node)
            case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)):
                after = ast.Module([following] if following else [], [])
                found[name] = node, ast.get_docstring(after)
    return found


def _is_decorated(node, text):
    return any(text in ast.unparse(decorator) for decorator in node.decorator_list)


def _is_async_twin(node):
    return isinstance(node, ast.Assign) and ast.unparse(node.value).startswith("async_wrapper(")


def _signature(name, function):
    """Without annotations, whose aliases and type variables are private."""
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    listed = re.sub(r"^(self|cls)\b(, /)?(, )?", "", ast.unparse(function.args))
    for private, value in DEFAULTS.items():
        listed = listed.replace(private, value)
    start = "await " * isinstance(function, ast.AsyncFunctionDef)
    call = f"{start}{name}({listed})".replace("'", '"')
    lines = re.findall(r".{1,84}(?:$|, )", call)
    return "```python\n" + "\n    ".join(line.rstrip() for line in lines) + "\n```"


def _markdown(doc, name):
    """Google's sections, such as `Attributes:`, become lists."""
    if not doc:
        raise ValueError(f"{name} is in the reference, and needs a docstring.")

    def as_list(section):
        items = re.sub(r"(?m)^([\w*]+): ", r"- `\1`: ", textwrap.dedent(section[2]))
        return f"{section[1].replace('Args', 'Arguments')}:\n\n{items}"

    return re.sub(r"(?m)^(Args|Attributes|Raises):\n((?:    .*\n?)+)", as_list, doc)


if __name__ == "__main__":
    PAGE.write_text(render())
