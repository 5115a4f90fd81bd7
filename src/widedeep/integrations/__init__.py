"""Bridges to other runtimes. Each needs an extra, and the core imports none of them."""
