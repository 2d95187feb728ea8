"""`python -m plugrad.cli` is the `plugrad` command."""

from plugrad.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
