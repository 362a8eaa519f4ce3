"""The entry point of `python -m lipread`."""

from lipread.cli.app import main

if __name__ == "__main__":
    main()
