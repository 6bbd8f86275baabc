"""Drivers, fakes and object builders shared by the test tiers."""
