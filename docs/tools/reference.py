"""Shapes what mkdocstrings reads from the source."""

import griffe

# Defaults that the source gives by a private name.
DEFAULTS = {"_TEN_MINUTES": '"10 minutes"', "codes.NORMAL": "1000"}


class Reference(griffe.Extension):
    def on_function_instance(self, *, func, **kwargs):
        for parameter in func.parameters:
            parameter.default = DEFAULTS.get(str(parameter.default), parameter.default)

    def on_class_members(self, *, cls, **kwargs):
        """Name each `aschedule = async_wrapper(schedule)` under its method, and drop its entry."""
        for name, member in list(cls.members.items()):
            if member.is_attribute and str(member.value).startswith("async_wrapper("):
                cls.members[name.removeprefix("a")].docstring.value += f"\n\nAsync: `{name}`."
                del cls.members[name]
        # An attribute is described in its class's docstring, unless it has one of its own.
        described = cls.docstring.value if cls.docstring else ""
        for name in list(cls.members):
            if f"\n    {name}: " in described:
                del cls.members[name]
