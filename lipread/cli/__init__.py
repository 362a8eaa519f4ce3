"""The command line. Commands parse arguments, call the library and print the result."""
