"""The public functions and objects. The command line, the docks and the benchmarks call them.

A function imports numpy and torch only once it runs, so that `confgrade --help` is quick.
"""
