"""Which count model fits?"""
