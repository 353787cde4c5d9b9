from kingbase_mcp.model.params import DeclaredText

__all__ = ["DeclaredText"]
