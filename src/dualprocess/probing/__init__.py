"""Probes of real models. Its public calls are in `studies`.

One pass through the model keeps the words' vectors in a scratch file, and all layers' probes are
then fitted together.
"""
