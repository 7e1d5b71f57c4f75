"""Finding, reading and cleaning inputs, and writing derivatives."""
