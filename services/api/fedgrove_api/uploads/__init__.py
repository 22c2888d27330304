"""An upload's way in: its form is parsed, its archive checked and stored, and a lane takes it."""
