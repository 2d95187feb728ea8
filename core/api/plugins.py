"""The top-level names for inspecting and adding plugins."""

from plugrad.plugins.registry import backend_info, register_plugin

__all__ = ["backend_info", "register_plugin"]
