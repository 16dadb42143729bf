"""The workers of scan-libs and scan-weights. They need nothing but the standard library."""
