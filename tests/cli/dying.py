"""A job for a cluster's workers, in a module that they import quickly."""

import os


def unless(value):
    yield from ()
    return value or os._exit(1)
