"""How well do two samplers agree, and how much should be sampled?"""
