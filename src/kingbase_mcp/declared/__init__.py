"""Databases, tools, resources and prompts from a configuration file.

A Python handler imports `Database` and `ToolError` from here.
"""

from kingbase_mcp.declared.handlers import Database, ToolError

__all__ = ["Database", "ToolError"]
