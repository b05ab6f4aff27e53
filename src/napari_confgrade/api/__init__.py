"""The public functions. The command line, the docks and the benchmarks are their clients.

A job's module holds its settings record, the generator that takes that record, and the Python
function made of the two. It imports numpy and torch only once the job runs.
"""
