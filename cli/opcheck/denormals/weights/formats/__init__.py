"""A file a format. Each has `scan(path)`, which gives entries, and `flush(path, copy)`."""
