"""Code that runs inside the user's interpreter, where opcheck may not be installed.

It is loaded there as `opcheck_guest`, so imports within it are relative. It needs Python 3.10 or
later, numpy at most, and nothing else of opcheck.
"""
