"""Files on disk to grids of cells and arrays of pixels."""
