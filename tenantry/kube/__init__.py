"""The engine, which plans, applies, awaits and retires the objects that components declare."""
