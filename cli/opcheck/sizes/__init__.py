"""Do these size casts survive a 32-bit target?"""
