"""An encoder's blocks as a LiteRT model: written at export, and run by the server."""
