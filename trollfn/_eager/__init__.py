"""The reference backend. It uses tensor operations, so it runs on any device and has every derivative."""
