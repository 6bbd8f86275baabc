"""The formats stored in Pulumi's state, and their parsers."""
