"""Follows a library's start-up code on paper, to learn the mode that it leaves behind."""
