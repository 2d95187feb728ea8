"""The layers, a file per family. `plugrad.nn` exports them."""
