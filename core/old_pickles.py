"""Pickles name the module that a class or function lived in. These names stay importable."""

import sys

from plugrad.engine.plugins import selection
from plugrad.functions import sorting
from plugrad.functions.tensor import tensor
from plugrad.random import generator


def keep_module_names() -> None:
    vars(sorting)["TopK"] = sorting.ValuesAndIndices
    sys.modules.update(
        {
            "plugrad.engine.tensor": tensor,
            "plugrad.functions.sampling": generator,
            "plugrad.plugins.selection": selection,
        }
    )
