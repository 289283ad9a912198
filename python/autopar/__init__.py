"""A compiler that turns a serial training program into a parallel one."""
