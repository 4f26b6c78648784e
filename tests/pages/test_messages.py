import ast

from tests.support.processes import REPOSITORY


def test_no_message_is_inside_an_f_string_where_makemessages_would_miss_it():
    folders = [REPOSITORY / "django_agents" / name for name in ("admin", "pages")]
    hidden = [
        f"{path.name}:{call.lineno}"
        for folder in folders
        for path in folder.rglob("*.py")
        for text in ast.walk(ast.parse(path.read_text()))
        if isinstance(text, ast.JoinedStr)
        for call in ast.walk(text)
        if isinstance(call, ast.Call) and ast.unparse(call.func) in ("_", "gettext", "ngettext")
    ]
    assert hidden == []
