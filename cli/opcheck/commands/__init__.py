"""A file a command: options in, a Report out. Each names its command `command`."""
