"""A Griffe extension that turns our docstrings into Markdown, for the API reference."""

import re

import griffe

_EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)
_ROLE = re.compile(r":(?:class|func|meth):(?=`)")
# Methods that only fusile's own layers call.
_INTERNAL = {"program", "program_for", "rule_for", "tree_flatten", "tree_unflatten"}


class Markdown(griffe.Extension):
    """Fences each doctest, drops Sphinx's roles, and hides internal methods."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            text = _ROLE.sub("", obj.docstring.value)
            obj.docstring.value = _EXAMPLE.sub(r"```pycon\n\g<0>\n```", text)

    def on_class_members(self, *, cls, **_):
        for name in _INTERNAL.intersection(cls.members):
            cls.del_member(name)
