"""The reference backend. It uses plain tensor operations, so it runs on any device and supports every derivative."""
