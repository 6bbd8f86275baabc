"""The steps between reading or rendering objects and planning them, for every kind of source."""
