"""Which files to check and with what flags: from paths, a folder walk or a compile database."""
