import re

import pytest

from napari_confgrade.errors import ConfgradeError


def refused(pattern):
    """Expect a ConfgradeError whose message, as a command prints it, holds this pattern."""
    return pytest.raises(ConfgradeError, check=lambda error: re.search(pattern, error.message))
