"""``python -m fusile`` is the ``fusile`` command."""

from fusile.cli import main

if __name__ == "__main__":
    main()
