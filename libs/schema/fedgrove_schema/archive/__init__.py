"""The .npz format, read and written as a stream."""
