"""Do subnormals slow this code, where, and is flushing them safe?"""
