"""Code shared by the dynamic providers. Pulumi's state references nothing in this package."""
