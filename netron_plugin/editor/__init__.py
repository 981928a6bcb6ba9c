"""The server's half of the browser editor. Its page is in static/editor/."""

from pzkm.netron_plugin.editor.routes import install

__all__ = ["install"]
