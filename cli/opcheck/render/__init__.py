"""A file a format. Renderers know a Report and no family."""
