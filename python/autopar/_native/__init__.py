"""Bindings of the C API, through ctypes."""
