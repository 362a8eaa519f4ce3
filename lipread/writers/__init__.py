"""Result serialization. Writers take finished results and run no inference."""
