"""Teach Dynamo `~Box`. Imported only while it traces, since loading Dynamo takes seconds.

Dynamo follows a class's `__and__`, `__or__` and `__sub__`, but has no rule for `__invert__`.
"""

from typing import Any

from torch._dynamo.variables import BuiltinVariable, UserDefinedObjectVariable

from boxkernels.query import Box


def _call_invert(builtin: Any, translator: Any, operand: Any) -> Any:
    if isinstance(operand, UserDefinedObjectVariable) and operand.python_type() is Box:
        return operand.call_method(translator, "__invert__", [], {})
    return None  # Dynamo's own rules apply.


if not hasattr(BuiltinVariable, "call_invert"):
    BuiltinVariable.call_invert = _call_invert  # type: ignore[attr-defined]
    BuiltinVariable.call_function_handler_cache.clear()  # It may remember that there was no rule.
