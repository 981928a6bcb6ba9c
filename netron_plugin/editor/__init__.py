"""The server's half of the browser editor. Its page is in static/editor/."""
